"""Observing changes nothing, leaves nothing behind, and survives its own faults."""

import gc
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

import sot_notebook
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.support.frames import is_own
from tests.adapters.frameworks import older_objects_frozen
from tests.autograd.cells import Cell

TRAINING = """
    model = nn.Sequential(nn.Linear(2, 4), nn.Dropout(0.5), nn.Tanh(), nn.Linear(4, 1))
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    for _ in range(3):
        model(paddle.ones([3, 2])).square().mean().backward()
        optimizer.step()
"""


def patchable(module):
    """Everything that the adapter may replace."""
    if module.__name__ == "torch":
        owners = [module.autograd, module.autograd.function._SingleLevelFunction, module.Tensor]
        owners += [module.autograd.function.BackwardCFunction, module.optim.Optimizer]
        owners += [module.amp.GradScaler, module.nn.MultiheadAttention, warnings]
        owners += [module.overrides, module.autograd.profiler.record_function, module.optim.SGD]
        owners += map(import_module, ["torch._dynamo.eval_frame", "torch.optim.sgd"])
        modes = module.overrides._get_current_function_mode_stack()
    else:
        owners = [module._C_ops, module.Tensor, module.base.core, module.base.core.eager]
        owners += [module.autograd.PyLayer, module.optimizer.Optimizer, module.amp.GradScaler]
        modes = []
    found = ((owner, *item) for owner in owners for item in vars(owner).items())
    return modes, {
        (owner, name): value
        for owner, name, value in found
        if callable(value) or hasattr(value, "__get__")
    }


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_every_patch_is_undone_however_the_block_ends(cell, framework, error):
    module = cell(TRAINING).run().module
    before = patchable(module)
    with pytest.raises(error), sot_notebook.backward_debug(on=framework):
        assert patchable(module) != before
        cell(TRAINING).run()
        raise error
    assert patchable(module) == before


def test_blocks_nest_and_each_gets_the_verdict(cell, framework):
    faulty = cell("paddle.sqrt(paddle.to_tensor(0.0, stop_gradient=False)).backward()  # <- origin")
    with sot_notebook.backward_debug(on=framework) as outer:
        inner = faulty.diagnose()
    assert faulty.verdicts(inner) == faulty.verdicts(outer) == [("nonfinite", "origin", None)]


@pytest.mark.paddle
def test_other_threads_are_not_observed_on_paddle():
    other = Cell("paddle", TRAINING)
    with sot_notebook.backward_debug(on="paddle") as report:
        thread = threading.Thread(target=other.run)
        thread.start()
        thread.join()
    assert (other.error, report.passes) == (None, ())


def test_blocks_in_several_threads_each_get_their_own_verdict(cell):
    root = "paddle.sqrt(paddle.to_tensor({}, stop_gradient=False)).backward()  # <- origin"
    cells = [cell(root.format(float(number % 2))) for number in range(8)]
    before = patchable(cells[0].module)
    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda each: each.verdicts(each.diagnose()), cells))
    assert verdicts == [[("nonfinite", "origin", None)], []] * 4
    assert patchable(cells[0].module) == before


def test_a_fault_of_ours_costs_the_verdicts_and_not_the_run(cell, framework, monkeypatch):
    expected = cell(TRAINING).run().bits()
    monkeypatch.delenv("SOT_NOTEBOOK_RAISE_FAULTS", raising=False)
    monkeypatch.setattr(ForwardReporter, "op", lambda *args: 1 / 0)
    with sot_notebook.backward_debug(on=framework) as report:
        observed = cell(TRAINING).run()
    assert (observed.error, observed.bits()) == (None, expected)
    (note,) = report.notes
    assert "fault of its own, ZeroDivisionError" in note


def test_a_missing_hook_costs_one_capability(cell, framework, monkeypatch):
    faulty = cell("paddle.sqrt(paddle.to_tensor(0.0, stop_gradient=False)).backward()  # <- origin")
    monkeypatch.delattr(faulty.module.amp.GradScaler, "step")
    with sot_notebook.backward_debug(on=framework) as report:
        faulty.run()
    assert faulty.verdicts(report) == [("nonfinite", "origin", None)]
    (note,) = report.notes
    assert note.startswith("Skipped steps were not observed")


@pytest.mark.parametrize("ending", ["loss.backward()", "pass"])
def test_no_graph_is_kept_alive(cell, framework, ending):
    observed = cell(f"""
        weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        hidden = paddle.exp(weight)
        hidden.register_hook(hook)
        loss = (hidden * hidden).sum()
        {ending}
        del hook, hidden, loss
    """)
    observed.names["hook"] = lambda grad: None
    hook = weakref.ref(observed.names["hook"])
    with older_objects_frozen(), sot_notebook.backward_debug(on=framework):
        observed.run()
        gc.collect()
        assert (observed.error, hook()) == (None, None)


def test_a_graph_that_outlives_the_block_runs_none_of_our_code(cell):
    earlier = cell("""
        weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        hidden = weight * 2
        hidden.register_hook(lambda grad: grad * 5)
        loss = (hidden + 1).sum()
    """)
    earlier.diagnose()
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        earlier.names["loss"].backward()
    finally:
        sys.setprofile(None)
    assert earlier.names["weight"].grad.tolist() == [10, 10]
    assert files and not any(map(is_own, files))


@pytest.mark.paddle
def test_reading_a_node_leaves_its_count_right_while_other_threads_read_it_too():
    import paddle

    from sot_notebook.producers.paddle.backward.leaks import grad_fn

    hidden = paddle.to_tensor([1.0], stop_gradient=False).exp()
    node = grad_fn(hidden)
    before = sys.getrefcount(node)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: grad_fn(hidden) is node, range(4000)))
    assert sys.getrefcount(node) == before == 2


@pytest.mark.paddle
def test_no_reference_is_released_on_a_paddle_whose_leak_was_not_measured(monkeypatch):
    import paddle

    from sot_notebook.producers.paddle.backward import leaks

    monkeypatch.setattr(paddle, "__version__", "9.0.0")
    monkeypatch.setattr(leaks, "_grad_fn_leaks", leaks._grad_fn_leaks.__wrapped__)
    hidden = paddle.to_tensor([1.0], stop_gradient=False).exp()
    node = leaks.grad_fn(hidden)
    before = sys.getrefcount(node)
    leaks.grad_fn(hidden)
    assert sys.getrefcount(node) == before + 1


@pytest.mark.torch
def test_fused_inference_and_resizable_memory_are_as_without_us():
    source = """
        layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
        with torch.no_grad():
            encoded = layer(torch.randn(2, 5, 16))
        weight = torch.tensor([0.0, 1.0], requires_grad=True)
        (weight.sqrt() * 0).sum().backward()
        weight.grad.resize_(1000).zero_().resize_(2)
    """
    expected, observed = Cell("torch", source).run().bits(), Cell("torch", source)
    observed.diagnose()
    assert observed.bits() == expected


@pytest.mark.torch
def test_tensors_without_ordinary_values_pass_through():
    source = """
        table = torch.nn.Embedding(5, 3, sparse=True)
        table(torch.tensor([1, 2])).sum().backward()
        table.weight.grad = table.weight.grad.to_dense()
        shape = (torch.ones(2, device="meta") * 2).shape
        x = torch.rand(3, requires_grad=True)
        slopes = torch.func.vmap(torch.func.grad(torch.sin))(x)
        jacobian = torch.autograd.functional.jacobian(torch.exp, x, vectorize=True)
        torch.fft.fft(x).abs().sum().backward()
        scripted = torch.jit.trace(torch.nn.Linear(3, 1), x)(x)
    """
    expected, observed = Cell("torch", source).run().bits(), Cell("torch", source)
    assert not observed.diagnose().findings
    assert observed.bits() == expected


# Each of these has a way to crash Paddle, so they run in a process of their own.
HAZARDS = """
import resource, signal
import paddle, sot_notebook

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

def ending(function):
    try:
        function()
    except BaseException as error:
        return type(error).__name__

weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
with sot_notebook.backward_debug(on="paddle") as report:
    hidden = weight * 2
    hidden.register_hook(lambda grad: 3)
    print(ending(hidden.sum().backward))
print(report.findings[0].message)

with sot_notebook.backward_debug(on="paddle") as report:
    hidden = paddle.concat(paddle.split(paddle.exp(weight), 2))
    hidden.register_hook(lambda grad: grad / grad.abs().sum())
    (slope,) = paddle.grad(paddle.tanh(hidden).sum(), weight, create_graph=True)
    slope.square().sum().backward()
    big = paddle.to_tensor(paddle.ones([1000, 1000]).numpy(), stop_gradient=False)
    for step in range(60):
        start = peak() if step == 20 else None if step < 20 else start
        paddle.exp(big), paddle.tanh(big).sum().backward()
print(len(report.findings), (peak() - start) / start < 0.1)

from sot_notebook.diagnosis.monitor import PassMonitor
for event in ("sent", "received"):
    setattr(PassMonitor, event, lambda *args: signal.raise_signal(signal.SIGINT))
    with sot_notebook.backward_debug(on="paddle") as report:
        print(ending(paddle.exp(weight).sum().backward))
    print(len(report.findings), paddle.is_grad_enabled())
"""


@pytest.mark.paddle
def test_paddle_neither_crashes_nor_leaks_nor_loses_an_interrupt():
    done = subprocess.run([sys.executable, "-c", HAZARDS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    refused, message, *rest = done.stdout.splitlines()
    assert refused == "OSError"
    assert "a hook must return a Tensor or None, not int" in message
    assert rest == ["0 True", *["KeyboardInterrupt", "0 True"] * 2]
