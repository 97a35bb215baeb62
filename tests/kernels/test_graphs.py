"""Fused graphs behave as the same code does eagerly, in every use of autograd."""

import contextlib
import random

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine.core import observers
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.kernels import recipes

F = paddle.nn.functional
SHAPE = 256, 160

pytestmark = pytest.mark.usefixtures("any_size")


def leaf(seed=0, shape=SHAPE):
    data = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return paddle.to_tensor(data, stop_gradient=False)


def chain(x, y):
    hidden = (x * 0.5 + y).tanh()
    return hidden * hidden * x


def replayed(function, *arguments):
    """The first call records, op by op. Later ones are fused."""
    translated = paddle.jit.to_static(function)
    translated(*arguments)
    return translated


def unfused():
    return observers.observing(observers.Observer())


def outcome(function, *tensors):
    for tensor in tensors:
        tensor.grad = None
    result = function(*tensors)
    result.backward()
    results = [result, *(tensor.grad for tensor in tensors if tensor.grad is not None)]
    assert {type(each) for each in results} == {Tensor}
    return [each.numpy().tobytes() for each in results]


@pytest.mark.parametrize(
    "watching", [contextlib.nullcontext, sot_notebook.record, sot_notebook.backward_debug]
)
def test_observing_changes_no_bit(compiling, watching):
    x, y = leaf(0), leaf(1, SHAPE[-1:])
    with unfused():
        expected = outcome(chain, x, y)
    translated = replayed(chain, x, y)
    with watching():
        assert outcome(translated, x, y) == expected


def test_the_trace_lists_the_forward_and_backward_kernels(compiling):
    x, y = leaf(0), leaf(1)
    translated = replayed(lambda x, y: chain(x, y).sum(), x, y)
    with sot_notebook.record() as trace:
        translated(x, y).backward()
    forward, *backward = trace.graphs[0].kernels
    assert (forward.name, forward.device) == ("6 fused: scale, add, tanh, multiply, sum", "cpu")
    assert "def kernel(" in forward.source and "tanh" in forward.source
    assert len(backward) == 2


def test_a_kernel_waits_for_a_fixed_amount_of_work(monkeypatch):
    x = leaf()
    monkeypatch.setattr(recipes, "WORK_BEFORE_ANY", 0)
    monkeypatch.setattr(recipes, "WORK_BEFORE_EACH", 3 * 2 * x.size)
    translated, counts = replayed(lambda x: x * 3 + x, x), []
    for _ in range(5):
        with sot_notebook.record() as trace:
            translated(x)
        counts.append(len(trace.graphs[0].kernels))
    assert counts == [0, 0, 0, 1, 1]


def random_function(seed):
    rng = random.Random(seed)
    forms = ["{} + {}", "{} * {}", "{} - {} * 0.3", "({} + {}).tanh()", "F.relu({}) + {}"]
    forms += ["F.gelu({} - {})", "F.softmax({} + {})", "paddle.where(a > 0, {}, {})"]
    forms += ["{} * b - ({} * a).mean(-1, keepdim=True)", "({}.T * 2).T + {}.detach()"]
    forms += ["F.layer_norm({} + {}, [160], b, b)", "({} * 1).add_({})", "{} * c + {}"]
    names, lines = ["a"], []
    for number in range(rng.choice([4, 12, 60])):
        form = rng.choice(forms).format(rng.choice(names[-3:]), rng.choice(names))
        lines.append(f"    t{number} = {form}\n")
        names.append(f"t{number}")
    scope = {"F": F, "paddle": paddle}
    exec(f"def function(a, b, c):\n{''.join(lines)}    return {names[-1]}\n", scope)
    return scope["function"]


def check_random_graph(seed):
    function, tensors = random_function(seed), (leaf(0), leaf(1, [160]), leaf(2, [256, 1]))
    with unfused():
        expected = outcome(function, *tensors)
    assert outcome(replayed(function, *tensors), *tensors) == expected


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_before_any_kernel(monkeypatch, seed):
    monkeypatch.setattr(recipes, "WORK_BEFORE_ANY", float("inf"))
    check_random_graph(seed)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_random_graphs_in_kernels(compiling, seed):
    check_random_graph(seed)


def test_a_write_does_not_reach_an_op_that_was_put_off():
    def function(x, shift):
        before = x + shift
        shift.add_(paddle.ones_like(shift))
        return before * before

    x, translated = leaf(), replayed(function, leaf(), paddle.zeros(SHAPE))
    shift = paddle.zeros(SHAPE)
    result = translated(x, shift)
    x.detach()[:] = 7.0
    result.backward()
    np.testing.assert_array_equal(result.numpy(), leaf().numpy() ** 2)
    np.testing.assert_array_equal(x.grad.numpy(), leaf().numpy() * 2)


def test_a_write_after_the_call_does_not_reach_a_saved_tensor():
    x, shift = leaf(), paddle.zeros(SHAPE)
    result = replayed(lambda x, shift: (x + shift).square(), x, shift)(x, shift)
    shift[:] = 5.0
    result.backward()
    np.testing.assert_array_equal(x.grad.numpy(), x.numpy() * 2)


def test_a_stale_tensor_names_the_source_op_and_its_line():
    x, y = leaf(0), leaf(1)
    result = replayed(chain, x, y)(x, y)
    x.detach().scale_(2.0)
    with pytest.raises(RuntimeError, match="MultiplyGradNode needs its saved tensor") as caught:
        result.backward()
    assert "return hidden * hidden * x" in caught.value.__notes__[0]


def test_a_fused_forward_is_diagnosed_op_by_op():
    def distance(x):
        squared = x * 0.0
        return (squared.sqrt() + 1).sum()

    x = leaf()
    loss = replayed(distance, x)(x)
    with sot_notebook.backward_debug() as report:
        loss.backward()
    finding = report.findings[0]
    assert (finding.kind, finding.node) == ("nonfinite", "SqrtGradNode")
    assert finding.origin.line == "return (squared.sqrt() + 1).sum()"


def second_derivative(function, x, y):
    (slope,) = paddle.grad(function(x, y), x, create_graph=True)
    return paddle.grad(slope, x)[0]


def twice(function, x, y):
    result = function(x, y)
    result.backward(retain_graph=True)
    result.backward()
    return x.grad


def hooked(function, x, y):
    def hook(gradient):
        assert type(gradient) is type(gradient * 2 + 1) is Tensor
        return gradient * 2

    middle = x * 1.5
    middle.register_hook(hook)
    middle.retain_grads()
    function(middle, y).backward()
    assert type(middle.grad) is Tensor
    return x.grad + middle.grad


class Doubled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        assert type(gradient) is type(gradient * 2) is Tensor
        return gradient * 2


def through_pylayer(function, x, y):
    function(Doubled.apply(x), y).backward()
    return x.grad


def without_gradients(function, x, y):
    with paddle.no_grad():
        result = function(x, y)
    assert result.stop_gradient
    return result


def under_auto_cast(function, x, y):
    with paddle.amp.auto_cast(level="O2"):
        function(x, y).backward()
    return x.grad


@pytest.mark.parametrize(
    "use", [second_derivative, twice, hooked, through_pylayer, without_gradients, under_auto_cast]
)
def test_every_use_of_autograd(use):
    with unfused():
        expected = use(chain, leaf(0), leaf(1))
    found = use(replayed(chain, leaf(0), leaf(1)), leaf(0), leaf(1))
    assert type(found) is Tensor
    np.testing.assert_array_equal(found.numpy(), expected.numpy())


def test_cuda_kernels(compiling, monkeypatch):
    monkeypatch.setattr("sot_notebook.engine.translator.rules.tensors._LARGE", 0)
    x, y = (paddle.to_tensor(leaf(0, s), place="gpu", stop_gradient=False) for s in ([3, 5], [5]))
    with unfused():
        expected = outcome(chain, x, y)
    translated = replayed(lambda x, y: chain(x, y), x, y)
    with sot_notebook.record() as trace:
        assert outcome(translated, x, y) == expected
    forward, *backward = trace.graphs[0].kernels
    assert (forward.name, forward.device) == ("5 fused: scale, add, tanh, multiply", "cuda")
    assert "cuda.grid" in forward.source and backward
