"""A graph that ran as a plan behaves as eager code does, in every use of autograd."""

import contextlib
import gc
import traceback
import weakref

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine.autograd import failures
from sot_notebook.engine.plans import program
from tests.plans.running import SHAPE, Planned, bits, leaf, outcome

F = paddle.nn.functional


def chain(x, y):
    hidden = (x * 0.5 + y).tanh()
    return hidden * hidden * x


def replayed(function, *arguments):
    """The first call records, op by op. Later ones are plans."""
    translated = paddle.jit.to_static(function)
    translated(*arguments)
    return translated


@pytest.mark.parametrize(
    "watching", [contextlib.nullcontext, sot_notebook.record, sot_notebook.backward_debug]
)
def test_observing_changes_no_bit(compiling, watching):
    def block(x, y):
        return F.softmax(F.layer_norm(chain(x, y), SHAPE[-1:], y, y))

    x, y = leaf(0), leaf(1, SHAPE[-1:])
    translated = replayed(block, x, y)
    with watching():
        assert outcome(translated, x, y) == outcome(block, x, y)


def second_derivative(function, x, y):
    (slope,) = paddle.grad(function(x, y), x, create_graph=True)
    return paddle.grad(slope, x)[0]


def twice(function, x, y):
    result = function(x, y)
    result.backward(retain_graph=True)
    result.backward()
    return x.grad


def hooked_input(function, x, y):
    middle = x * 1.5
    middle.register_hook(lambda gradient: gradient * 2)
    middle.retain_grads()
    function(middle, y).backward()
    return x.grad + middle.grad


def hooked_result(function, x, y):
    result = function(x, y)
    result.register_hook(lambda gradient: gradient * 3)
    result.backward()
    return x.grad


class Doubled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def through_pylayer(function, x, y):
    Doubled.apply(function(Doubled.apply(x), y)).backward()
    return x.grad


def without_gradients(function, x, y):
    function(x, y)
    with paddle.no_grad():
        return function(x, y)


def under_auto_cast(function, x, y):
    function(x, y)
    with paddle.amp.auto_cast(level="O2"):
        function(x, y).backward()
    return x.grad


def one_after_another(function, x, y):
    function(function(function(x, y), y), x).backward()
    return x.grad


def one_tensor_twice(function, x, y):
    function(x, y)
    function(x, x).backward()
    return x.grad


def frozen_later(function, x, y):
    function(x, y)
    y.stop_gradient = True
    function(x, y).backward()
    assert y.grad is None
    return x.grad


def transposed(function, x, y):
    function(x, y)
    function(x.T, y.T).T.sum(0).backward()
    return x.grad


def written_but_not_saved(function, x, y):
    result = function(x, y)
    y.detach()[:] = 5.0
    result.backward()
    return x.grad


def data_swapped(function, x, y):
    result = function(x, y)
    x.data = paddle.ones(SHAPE)
    result.backward()
    return y.grad


@pytest.mark.parametrize(
    ("use", "reason"),
    [
        (twice, ""),
        (hooked_input, ""),
        (through_pylayer, ""),
        (under_auto_cast, ""),
        (one_after_another, ""),
        (one_tensor_twice, ""),
        (frozen_later, ""),
        (transposed, ""),
        (without_gradients, None),
        (second_derivative, "grad() or a debugging tool looked at its GradNodes"),
        (hooked_result, "register_hook was called on its result"),
        (written_but_not_saved, "a tensor that it used was changed in place"),
        (data_swapped, "a tensor that it used was changed in place"),
    ],
)
def test_every_use_of_autograd(compiling, use, reason):
    planned = Planned(chain)
    assert bits(use(planned, leaf(0), leaf(1))) == bits(use(chain, leaf(0), leaf(1)))
    assert planned.reasons("forward") == [""]
    assert planned.reasons("backward") == ([] if reason is None else [reason])


def test_a_hook_on_a_result_that_is_also_used_inside_sees_the_whole_gradient():
    def both(x):
        hidden = x * 3
        return hidden, hidden * hidden

    seen, x = [], paddle.to_tensor([1.0], stop_gradient=False)
    hidden, square = Planned(both)(x)
    hidden.register_hook(lambda gradient: seen.append(gradient.item()))
    (hidden + square).backward()
    assert seen == [7.0]


def test_results_with_nothing_in_common_can_go_backward_one_by_one():
    x, y = leaf(0), leaf(1)
    first, second = Planned(lambda x, y: (x * x, y.exp()))(x, y)
    first.backward()
    second.backward()
    np.testing.assert_array_equal(y.grad.numpy(), np.exp(y.numpy()))
    with pytest.raises(RuntimeError, match="MultiplyGradNode was freed"):
        first.backward()


def test_two_leaves_never_get_one_array_as_their_gradients():
    x, y = leaf(0), leaf(1)
    Planned(lambda x, y: (x + y) * 2)(x, y).backward()
    x.grad.zero_()
    assert (y.grad == 2).all()


def test_results_share_memory_as_the_ops_would():
    x = paddle.zeros([4])
    same, view, made, part = Planned(lambda x: (x, x[1:], (y := x + 1), y[:2]))(x)
    view.fill_(3.0)
    part.fill_(7.0)
    assert same is x and (x.tolist(), x.inplace_version) == ([0, 3, 3, 3], 1)
    assert (made.tolist(), made.inplace_version) == ([7, 7, 1, 1], 1)


@pytest.mark.parametrize(
    ("written", "node", "line"),
    [("input", "Multiply", "scaled = x * y"), ("result", "Exp", "return scaled.exp()")],
)
def test_a_stale_tensor_names_the_source_op_and_its_line(written, node, line):
    def grow(x, y):
        scaled = x * y
        return scaled.exp()

    x, y = leaf(0), leaf(1)
    result = replayed(grow, x, y)(x, y)
    assert result.grad_fn.region is not None
    (x if written == "input" else result).detach().scale_(2.0)
    with pytest.raises(RuntimeError, match=f"{node}GradNode needs its saved tensor") as caught:
        result.backward()
    assert line in caught.value.__notes__[0]


def test_a_second_backward_pass_names_the_source_op_and_the_first_pass():
    x, y = leaf(0), leaf(1)
    result = replayed(chain, x, y)(x, y)
    result.backward()
    x.detach().scale_(2.0)
    with pytest.raises(
        RuntimeError, match=r"MultiplyGradNode was freed.*result.backward"
    ) as caught:
        result.backward()
    assert "return hidden * hidden * x" in caught.value.__notes__[0]


def test_a_failure_behind_a_plan_has_the_plans_ops_in_its_graph():
    x, y = leaf(0), leaf(1)
    x.register_hook(lambda gradient: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        replayed(chain, x, y)(x, y).backward()
    ops = [sketch.op for sketch in failures.last.graph if sketch.op]
    assert ops == ["scale", "add", "tanh", "multiply", "multiply"]


def test_an_op_that_raises_in_a_plan_is_reported_at_its_line():
    def look_up(table, ids):
        rows = F.embedding(ids, table * 2)
        return rows + 1

    table, ids = leaf(), paddle.to_tensor([1, 2])
    translated = replayed(look_up, table, ids)
    assert translated(table, ids).grad_fn.region is not None
    with pytest.raises(IndexError, match=r"embedding\(.*99 is not between") as caught:
        translated(table, paddle.to_tensor([1, 99]))
    lines = [entry.line for entry in traceback.extract_tb(caught.tb)]
    assert "rows = F.embedding(ids, table * 2)" in lines


def test_a_backward_plan_that_raises_is_gone_through_op_by_op(monkeypatch):
    def refuse(*arguments):
        raise MemoryError

    x, y = leaf(0), leaf(1)
    translated = replayed(chain, x, y)
    translated(x, y).backward()
    result = translated(x, y)
    monkeypatch.setattr(program.Program, "run", refuse)
    monkeypatch.setattr(type(result.grad_fn).__base__, "_output", refuse)
    with pytest.raises(MemoryError) as caught:
        result.backward()
    assert "TanhGradNode" in caught.value.__notes__[0]
    assert "hidden = (x * 0.5 + y).tanh()" in caught.value.__notes__[0]


class Distance(paddle.nn.Layer):
    def forward(self, x):
        squared = F.dropout(x, 0.5) * 0.0
        return (squared.sqrt() + 1).sum()


def test_a_forward_plan_is_diagnosed_op_by_op():
    x, model = leaf(), paddle.nn.Sequential(Distance())
    loss = replayed(model, x)(x)
    assert loss.grad_fn.region is not None
    with sot_notebook.backward_debug() as report:
        loss.backward()
    finding = report.findings[0]
    assert (finding.kind, finding.node) == ("nonfinite", "SqrtGradNode")
    assert finding.origin.line == "return (squared.sqrt() + 1).sum()"


def test_an_expanded_region_has_its_layers_and_its_random_draws():
    x, model = leaf(), paddle.nn.Sequential(paddle.nn.Dropout(0.5), paddle.nn.Tanh())
    result = replayed(model, x)(x)
    assert result.grad_fn.region is not None
    assert result.grad_fn.layers == (model[1], (model, None))
    result.backward()
    np.testing.assert_array_equal(x.grad.numpy() == 0, result.numpy() == 0)


def test_a_plan_keeps_no_layer_and_no_tensor_alive():
    translated, model, x = paddle.jit.to_static(lambda model, x: model(x)), Distance(), leaf()
    for _ in range(3):
        translated(model, x).backward()
    references = [weakref.ref(model), weakref.ref(x), weakref.ref(x._array)]
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
