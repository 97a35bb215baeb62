"""The backward pass: accumulation, hooks, PyLayer, `grad`, and what a failure says."""

import gc
import threading
import traceback
import weakref

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.core.observers import Observer, observing
from sot_notebook.trace.stacks import resolve, user_line


def leaf(*values):
    return paddle.to_tensor(values, stop_gradient=False)


def test_nodes_have_paddles_names_and_their_forward_line():
    x = leaf(1.0)
    y = (x + x).reshape([1, 1]).matmul(x.unsqueeze(0) * 2)
    names = [node.name() for node in (y.grad_fn, *y.grad_fn.next_functions, x.grad_fn)]
    assert names == ["MatmulGradNode", "ReshapeGradNode", "ScaleGradNode", "GradNodeAccumulation"]
    assert user_line(resolve(y.grad_fn.stack)).line.startswith("y = (x + x)")


def test_gradients_accumulate_in_their_own_memory_until_cleared():
    x, y = leaf(1.0, 2.0), leaf(3.0, 4.0)
    (x + y).sum().backward()
    (x * 2).backward(paddle.to_tensor([1.0, 10.0]))
    assert (x.grad.tolist(), y.grad.tolist()) == ([3, 21], [1, 1])
    x.clear_grad()
    y.clear_gradient(False)
    assert (x.grad.tolist(), y.grad) == ([0, 0], None)


def test_stop_gradient_and_no_grad_cut_the_graph():
    x = leaf(2.0)
    cut = x * 3
    cut.stop_gradient = True
    with paddle.no_grad():
        quiet = x * 5
        with paddle.enable_grad():
            loud = x * 7
    decorated = paddle.no_grad(lambda: x * 11)() + paddle.no_grad()(lambda: x * 13)()
    (cut + quiet + loud + decorated).backward()
    assert x.grad.item() == 7


def test_grad_mode_belongs_to_a_thread():
    seen = []
    with paddle.set_grad_enabled(False):
        thread = threading.Thread(target=lambda: seen.append(paddle.is_grad_enabled()))
        thread.start()
        thread.join()
        seen.append(paddle.is_grad_enabled())
    assert [*seen, paddle.is_grad_enabled()] == [True, False, True]


def test_a_graph_100_000_nodes_deep():
    x = leaf(0.0)
    chain = []

    def build():
        y = x
        for _ in range(100_000):
            y = y + x
        chain.append(y)

    # A new thread has a short stack, so each node's forward stack is too.
    thread = threading.Thread(target=build)
    thread.start()
    thread.join()
    chain.pop().backward()
    assert x.grad.item() == 100_001


def test_a_graph_holds_no_cycle_no_frame_and_nothing_it_does_not_need():
    class Local:
        pass

    def forward(x):
        local, summed = Local(), x + x
        out = summed.exp()
        return out, weakref.ref(local), weakref.ref(summed), weakref.ref(out.grad_fn)

    gc.disable()
    try:
        out, local, summed, node = forward(leaf(1.0))
        assert (local(), summed()) == (None, None)
        del out
        assert node() is None
    finally:
        gc.enable()


def test_a_second_backward_names_the_call_that_freed_the_graph():
    x = leaf(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()  # the one that frees
    with pytest.raises(RuntimeError, match=r"MultiplyGradNode was freed .* the one that frees"):
        y.backward()
    assert x.grad.item() == 12


def test_a_write_through_a_view_makes_a_saved_tensor_stale():
    y = leaf(1.0, 2.0).exp()
    loss = y.sum()
    y.detach()[:1].scale_(2.0)
    with pytest.raises(RuntimeError, match=r"ExpGradNode needs .*'out'.*\[:1\]\.scale_"):
        loss.backward()


def test_hooks_run_in_order_on_a_private_gradient_until_removed():
    x, other = leaf(1.0), leaf(1.0)
    y = x * 1
    y.register_hook(lambda grad: grad + 1)
    y.register_hook(lambda grad: grad.__setitem__(0, grad[0] * 10))
    handle = y.register_hook(lambda grad: grad * 0)
    assert [handle.remove(), handle.remove()] == [True, False]
    y.retain_grads()
    (y + other).backward()
    assert (x.grad.item(), y.grad.item(), other.grad.item()) == (20, 20, 1)


@pytest.mark.parametrize(
    ("returned", "kind", "text"),
    [(3, TypeError, "not int"), (paddle.ones([2]), ValueError, r"float32\[2\]")],
)
def test_a_hooks_wrong_return_is_an_error(returned, kind, text):
    x = leaf(1.0)
    x.register_hook(lambda grad: returned)
    with pytest.raises(kind, match=text):
        x.backward()
    assert x.grad is None


def test_an_error_in_a_hook_is_the_users_own_and_names_its_node():
    error = ValueError("test")

    def hook(grad):
        raise error

    w = leaf(1.0) + leaf(2.0)
    w.register_hook(hook)
    with pytest.raises(ValueError) as caught:
        w.sum().backward()
    assert caught.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "hook"
    assert "AddGradNode" in error.__notes__[0]
    assert "w = leaf(1.0) + leaf(2.0)" in error.__notes__[0]
    assert paddle.is_grad_enabled()


def test_grad_to_the_third_order_leaves_grad_attributes_alone():
    x = leaf(0.5)
    y = (x * 2).exp()
    for _ in range(3):
        (y,) = paddle.grad(y, x, create_graph=True)
    assert y.item() == pytest.approx(8 * np.e)
    assert x.grad is None


def test_grad_of_an_intermediate_an_unused_input_and_a_blocked_path():
    x, unused = leaf(2.0), leaf(1.0)
    h = x * 3
    y = h * x
    assert [g.item() for g in paddle.grad(y, [h, x], retain_graph=True)] == [2, 12]
    assert paddle.grad(y, x, retain_graph=True, no_grad_vars=h)[0].item() == 6
    assert paddle.grad(y, unused, allow_unused=True) == [None]
    with pytest.raises(ValueError, match="input 1 does not lead to the outputs"):
        paddle.grad(y, [x, unused])


class Parts(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, y, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x * x, "label", y * factor

    @staticmethod
    def backward(ctx, square_grad, scaled_grad):
        (x,) = ctx.saved_tensor()
        return square_grad * 2 * x, scaled_grad * ctx.factor


def test_pylayer_with_two_outputs_of_which_one_is_used():
    x, y = leaf(3.0), leaf(1.0)
    square, label, _ = Parts.apply(x, y, factor=5)
    assert (square.grad_fn.name(), label) == ("GradNodePyLayer_Parts", "label")
    (slope,) = paddle.grad(square, x, create_graph=True)
    (slope + square).backward()
    assert (x.grad.item(), y.grad.item()) == (8, 0)


def test_pylayer_that_returns_too_few_gradients():
    class Short(Parts):
        @staticmethod
        def backward(ctx, first, second):
            return first

    with pytest.raises(ValueError, match=r"Short\.backward .* 2 tensor inputs, but returned 1"):
        Short.apply(leaf(1.0), leaf(1.0), 2)[0].backward()


def test_pylayer_may_run_a_backward_pass_of_its_own():
    class Recompute(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            x = ctx.saved_tensor()[0].detach()
            x.stop_gradient = False
            with paddle.enable_grad():
                x.sin().backward(grad)
            return x.grad

    x = leaf(1.0)
    (Recompute.apply(x * 2) * 3).backward()
    assert x.grad.item() == pytest.approx(6 * np.cos(2))


def test_the_graph_is_dumped_with_the_failing_node_marked(tmp_path):
    y = leaf(1.0, 2.0).sqrt()
    y.register_hook(lambda grad: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        y.sum().backward(dump_backward_graph_path=tmp_path / "new")
    (dot,), (log,) = (list(tmp_path.glob(f"new/*{end}")) for end in ("_backward_graph.dot", ".log"))
    lines = dot.read_text().splitlines()
    assert ["SqrtGradNode" in line for line in lines if "fillcolor" in line] == [True]
    assert sum("->" in line and "float32[2]" in line for line in lines) == 2
    assert "y = leaf(1.0, 2.0).sqrt()" in log.read_text()


class Log(Observer):
    def __init__(self):
        self.events = []

    def op(self, op, inputs, attrs, output, node):
        output.abs()
        self.events.append(op.name)

    def write(self, target, source):
        self.events.append("write")

    def cut(self, tensor, how, result):
        self.events.append(how)

    def node_finished(self, node, received, produced):
        self.events.append(node.name())

    def accumulated(self, leaf, gradient):
        self.events.append(gradient.tolist())


def test_an_observer_hears_the_users_ops_in_its_own_thread_only():
    x = leaf(2.0)
    with observing(Log()) as log:
        y = (x * x).scale_(3.0)
        y.register_hook(lambda grad: grad.sqrt())
        thread = threading.Thread(target=x.exp)
        thread.start()
        thread.join()
        y.backward()
        y.detach().item()
    x.log()
    assert log.events == [
        *["multiply", "scale", "write"],
        *["sqrt", "ScaleGradNode", "MultiplyGradNode", [12], "GradNodeAccumulation"],
        *["detach", "item"],
    ]
