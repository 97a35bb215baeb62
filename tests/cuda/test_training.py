"""Small models on the GPU: alone, translated, and under both magics."""

import sys
from textwrap import dedent

import pytest

import sot_notebook.engine as paddle
from tests.cuda.comparing import check_training


@pytest.mark.parametrize(("amp", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_a_convolutional_network_learns_as_on_the_cpu(backend, amp, tolerance):
    check_training(amp, tolerance)


def test_one_translation_serves_both_devices(backend):
    @paddle.jit.to_static
    def doubled(x):
        return x * 2 + paddle.ones([2], device=x.place), x.place.is_gpu_place()

    for device in "cpu", "gpu:0", "cpu", "gpu:0":
        result, on_gpu = doubled(paddle.to_tensor([1.0, 2.0], place=device))
        assert (result.tolist(), result.place.device) == ([3, 5], device)
        assert on_gpu == (device != "cpu")


@pytest.fixture
def run(backend, monkeypatch, tmp_path):
    shells = pytest.importorskip("IPython.core.interactiveshell")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = shells.InteractiveShell.instance()
    shell.run_line_magic("load_ext", "sot_notebook")

    def run(cell):
        shell.run_cell(dedent(cell).removeprefix("\n"), store_history=True).raise_error()
        return shell.user_ns

    yield run
    shells.InteractiveShell.clear_instance()


SET_UP = """
    import sot_notebook.engine as paddle
    paddle.set_device("gpu")
    paddle.seed(2)
    model = paddle.nn.Sequential(paddle.nn.Linear(2, 3), paddle.nn.Tanh(), paddle.nn.Linear(3, 1))
    optimizer = paddle.optimizer.SGD(0.1, model.parameters())
    x, losses = paddle.randn([4, 2]), []
"""
LOOP = """
    for step in range(4):
        loss = (model(x) - x[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(float(loss))
"""


def test_the_magics_leave_training_as_it_was(run):
    run(SET_UP)
    plain = run(LOOP)["losses"]
    run(SET_UP)
    seen = run(f"\n    %%sot -q -o trace\n    %%backward_debug -q -o report{LOOP}")
    assert seen["losses"] == plain
    assert plain[-1] < plain[0]
    assert seen["loss"].place.is_gpu_place()
    assert seen["trace"].cache_hits and not seen["trace"].fallbacks
    assert not seen["report"].findings


def test_a_verdict_points_at_the_line_on_the_gpu_too(run):
    run(SET_UP)
    report = run("""
        %%backward_debug -q -o report
        hidden = model(x)
        spread = paddle.sqrt((hidden - hidden.T).square())
        spread.sum().backward()
    """)["report"]
    finding = report.findings[0]
    assert (finding.kind, finding.node, finding.origin.lineno) == ("nonfinite", "SqrtGradNode", 3)
