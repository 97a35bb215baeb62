"""When a graph gets a plan, and what the trace says about the way that it ran."""

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine.kernels import compiling as compiler
from sot_notebook.engine.plans import planner, rewrites
from sot_notebook.engine.translator import entry
from tests.plans.running import Planned, bits, leaf

F = paddle.nn.functional


def paths(trace):
    return [(path.phase, path.reason, path.calls) for path in trace.graphs[0].paths]


def test_the_trace_says_which_way_each_call_went_and_lists_the_code(compiling, monkeypatch):
    monkeypatch.setattr(planner, "HOT_CALLS", 3)
    x, translated = leaf(), paddle.jit.to_static(lambda x: (x * 0.5).tanh().sum())
    with sot_notebook.record() as trace:
        for _ in range(5):
            translated(x).backward()
        loss = translated(x)
        loss.retain_grads()
    assert paths(trace) == [
        ("forward", "it was not hot yet for these shapes and numbers", 2),
        ("forward", "", 3),
        ("backward", "", 2),
        ("backward", "retain_grads was called on its result", 1),
    ]
    listed = {kernel.name: kernel.source for kernel in trace.graphs[0].kernels}
    assert "tanh_1(v1)" in listed["forward plan"]
    assert "kernel_0(x0)" in listed["forward plan with kernels"]
    assert "kernel_" in listed["backward plan with kernels"]
    assert "tanh" in listed["3 fused: scale, tanh, piece_sums"]


def test_a_small_graph_says_that_it_stays_op_by_op(monkeypatch):
    monkeypatch.setattr(entry, "FEWEST_PLANNED", 2)
    with sot_notebook.record() as trace:
        paddle.jit.to_static(lambda x: x + 1)(leaf())
    assert paths(trace) == [("forward", "it is too small to gain from a plan", None)]


def test_kernels_wait_for_a_fixed_amount_of_work(monkeypatch):
    x, planned, counts = leaf(), Planned(lambda x: x * 3 + x), []
    monkeypatch.setattr(compiler, "WORK_BEFORE_ANY", 0)
    monkeypatch.setattr(compiler, "WORK_BEFORE_EACH", 3 * 2 * x.size)
    for _ in range(5):
        planned(x)
        counts.append(len(planned.kernels))
    assert counts == [0, 0, 0, 1, 1]


def freeze(x):
    y = x * 2
    y.stop_gradient = True
    return y + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: (x * 2).add_(x), "it changes a tensor in place"),
        (lambda x: x[x > 0] * 2, "the shape of one of its tensors depends on the data"),
        (lambda x: F.one_hot(x.argmax(1)), "one of its functions reads a tensor's elements"),
        (freeze, "it sets a tensor's stop_gradient or grad"),
        (lambda x: (x * 2, x.grad)[0] + x.is_leaf, "it reads a tensor's grad, is_leaf or"),
    ],
)
def test_what_a_plan_cannot_serve_runs_op_by_op_and_says_why(function, reason):
    translated = paddle.jit.to_static(function)
    with sot_notebook.record() as trace:
        for seed in range(3):
            assert bits(translated(leaf(seed))) == bits(function(leaf(seed)))
    ((_, found, _),) = paths(trace)
    assert found.startswith(reason)


@pytest.mark.parametrize("is_expanded", [False, True])
def test_a_batch_norm_keeps_its_statistics_in_a_plan(is_expanded):
    def train(prepare):
        paddle.seed(0)
        net = paddle.nn.Sequential(paddle.nn.Conv2D(1, 2, 2), paddle.nn.BatchNorm2D(2))
        forward = prepare(lambda x: net(x).tanh())
        for step in range(4):
            result = forward(leaf(step, [3, 1, 4, 4]))
            if is_expanded:
                result.retain_grads()
            result.backward()
        tensors = [*net.state_dict().values(), net[0].weight.grad]
        return [(bits(each), each.inplace_version) for each in tensors[:-1]], bits(tensors[-1])

    with sot_notebook.record() as trace:
        assert train(paddle.jit.to_static) == train(lambda function: function)
    assert paths(trace)[0] == ("forward", "", 3)


def test_a_write_on_the_cpu_is_planned_after_the_gpu_has_been_used(backend):
    planned = Planned(shift_then_store)
    planned(leaf(), leaf(1).detach(), leaf(2))
    assert planned.reasons("forward") == [""]


def shift_then_store(x, shift, other):
    result = (x - shift).square() + other
    shift.set_value(x.detach() * 3)
    return result


@pytest.mark.parametrize("is_expanded", [False, True])
def test_gradients_come_from_the_values_before_a_write(compiling, is_expanded):
    x, shift, planned = leaf(), leaf(1).detach(), Planned(shift_then_store)
    expected = (x.numpy() - shift.numpy()) * 2
    result = planned(x, shift, paddle.ones([1]))
    if is_expanded:
        result.retain_grads()
    result.backward()
    np.testing.assert_array_equal(x.grad.numpy(), expected)
    np.testing.assert_array_equal(shift.numpy(), x.numpy() * 3)
    assert planned.reasons("forward") == [""]


def test_a_write_that_another_op_would_see_is_left_to_the_ops():
    x, shift, planned = leaf(), paddle.zeros([24, 32]), Planned(shift_then_store)
    planned(x, shift, shift[:])
    assert planned.reasons("forward") == [
        "it changes a tensor that shares memory with another input"
    ]
    for function in lambda x, y: (y.fill_(1.0), x + y)[1], lambda x, y: (x * y, y.fill_(1.0))[0]:
        (planned := Planned(function))(x, shift)
        assert planned.reasons("forward") == ["it changes a tensor in place"]


def test_each_value_of_a_number_that_varies_has_its_own_plan():
    x, planned = leaf(), Planned(lambda x, factor: x * factor)
    for factor in 2.0, 0.0, -0.0, 2, 2.0:
        assert bits(planned(x, factor)) == bits(x * factor)
    assert planned.reasons("forward") == [""]


def test_the_default_dtype_is_guarded():
    planned = Planned(lambda x: x + paddle.ones([1]))
    planned(leaf())
    paddle.set_default_dtype("float64")
    try:
        assert planned(leaf()).dtype is paddle.float64
    finally:
        paddle.set_default_dtype("float32")


def test_a_break_inside_a_layer_leaves_the_right_layers_running():
    class Gate(paddle.nn.Layer):
        def forward(self, x):
            return x.exp() if (x * x).sum() > 0 else x

    model = paddle.nn.Sequential(Gate(), paddle.nn.Tanh())
    translated = paddle.jit.to_static(lambda x: model(x))
    for _ in range(3):
        result = translated(leaf())
    assert result.grad_fn.region is not None
    assert result.grad_fn.next_functions[0].layers == (model[0], (model, None))
    assert (leaf() * 2).grad_fn.layers is None


def test_a_plan_that_keeps_expanding_is_rested():
    x, planned = leaf(), Planned(lambda x: x * x + x)
    for _ in range(10):
        paddle.grad(planned(x), x)
    assert planned.journal.calls["forward", ""] == 4
    assert planned.journal.calls["forward", "its backward passes kept needing each op"] == 6


def test_a_plan_that_differs_from_its_ops_is_refused(compiling, monkeypatch):
    monkeypatch.setattr(rewrites, "exp", rewrites.log)
    x, planned = leaf(), Planned(F.softmax)
    np.testing.assert_array_equal(planned(x).numpy(), F.softmax(x).numpy())
    assert planned.reasons("forward") == ["its plan did not give the same bits as its ops"]
