"""`%backward_debug --watch`, in a shell."""

import subprocess
import sys
import traceback

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from sot_notebook.engine.core import observers
from sot_notebook.support import patches
from tests.autograd.cells import PRODUCER_PARAMS
from tests.autograd.porting import to_torch

HEADERS = {
    "engine": "import sot_notebook.engine as paddle; nn = paddle.nn",
    "paddle": "import paddle; nn = paddle.nn",
    "torch": "import torch; nn = torch.nn",
}
MODEL = """
model = nn.Linear(2, 1)
optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
def train(data):
    for x in data:
        optimizer.clear_grad()
        model(x.log()).sum().backward()
        optimizer.step()
good, bad = paddle.ones([1, 2]) * 2, paddle.zeros([1, 2])
"""


@pytest.fixture(params=PRODUCER_PARAMS)
def run(request):
    """Runs a cell, and gives all that it showed."""
    shell = InteractiveShell.instance()

    def run(cell):
        with capture_output() as output:
            run.result = shell.run_cell(
                to_torch(cell) if request.param == "torch" else cell, store_history=True
            )
        return output.stdout + output.stderr

    run.names = shell.user_ns
    run("%load_ext sot_notebook")
    run(HEADERS[request.param])
    yield run
    run("%backward_debug --no-watch")
    run("%unload_ext sot_notebook")
    InteractiveShell.clear_instance()
    assert not patches._installed and not observers.installed


def test_a_verdict_is_shown_once_and_a_healthy_cell_shows_nothing(run):
    assert run("%backward_debug --watch") == run(MODEL) == run("train([good] * 30)") == ""
    assert run("loss = model(bad.log()).sum()") == ""
    assert "log made -Inf" in run("loss.backward()")
    assert run("1 + 1;") == run("optimizer.clear_grad(); train([good] * 3)") == ""
    assert "1 finding in 34 backward passes" in run("%backward_debug -o report")
    assert run.names["report"].findings[0].origin.line == "loss = model(bad.log()).sum()"


def test_it_outlasts_errors_interrupts_a_reload_and_a_new_model(run):
    run("%backward_debug --watch")
    run(MODEL)
    assert "log made -Inf" in run("train([good] * 25 + [bad])")
    assert "finding" not in run("undefined") + run("train([]); raise KeyboardInterrupt")
    assert run("%reload_ext sot_notebook") == run(MODEL) == run("train([good] * 25)") == ""
    assert "log made -Inf" in run("train([good, bad])")


def test_a_forward_error_gets_its_verdict_and_a_traceback_without_our_frames(run):
    run("%backward_debug --watch")
    run(MODEL)
    shown = run("train([good] * 25 + [paddle.ones([1, 3])])")
    assert "In Linear, linear raised" in shown
    assert "producers" not in shown and "patches" not in shown


def test_a_stopped_run_can_be_looked_at_and_carried_on(run):
    run("%backward_debug --watch --stop")
    run(MODEL)
    shown = run("train([good] * 25 + [bad])")
    assert "BadStep" in shown and shown.count("1 finding in 26 backward passes") == 1
    assert [tensor is run.names["bad"] for tensor in run.result.error_in_exec.inputs] == [True]
    assert run("train([good] * 3); assert paddle.isfinite(model.weight).all()") == ""
    assert "by norm only" in shown and "by norm only" not in run("train([good, bad])")


@pytest.mark.parametrize(
    ("watch", "magic"), [("--watch --stop", ""), ("--no-watch", "%%backward_debug --stop\n")]
)
@pytest.mark.parametrize("quiet", ["", " -q"])
def test_a_stop_gives_its_verdict_once_and_only_the_users_frames(run, watch, magic, quiet):
    run(f"%backward_debug {watch}{quiet}")
    run(MODEL)
    shown = run(magic.replace("--stop", f"--stop{quiet}") + "train([good, bad])")
    assert shown.count("log made -Inf") == 1 and "The step was not applied" in shown
    frames = traceback.extract_tb(run.result.error_in_exec.__traceback__)[1:]
    assert frames[-1].name == "train" and len(frames) == 2


@pytest.mark.parametrize("stop", ["", "--stop"])
def test_a_cell_does_not_repeat_the_verdicts_of_earlier_ones(run, stop):
    run(f"%backward_debug --watch {stop}")
    run(MODEL)
    assert "broadcast" in run("(model(paddle.ones([3, 2])) - paddle.ones([3])).sum().backward()")
    shown = run("train([bad])")
    assert "log made -Inf" in shown and "Earlier verdicts" in shown and "broadcast" not in shown
    assert "1 finding and 1 warning" in run("%backward_debug")


def test_a_note_on_an_earlier_cell_is_not_repeated(run):
    run("%backward_debug --watch")
    run(MODEL)
    assert "after the first bad one" in run("train([bad] * 3)")
    run(MODEL)
    shown = run("(model(paddle.ones([3, 2])) - paddle.ones([3])).sum().backward()")
    assert "broadcast" in shown and "after the first bad one" not in shown


@pytest.mark.parametrize(
    ("verdict", "rate", "body"),
    [
        ("not-cleared", 0.01, "model(x).square().mean().backward(); optimizer.step()"),
        ("never takes a step", 0.01, "optimizer.clear_grad(); model(x).square().mean().backward()"),
        ("diverging", 3.0, "step(model(x).square().mean())"),
        ("broadcast", 0.01, "step((model(x) - x.sum(1)).square().mean())"),
        (
            "on 2 trainable parameters was detached",
            0.01,
            "step(model[1](model[0](x).detach()).sum())",
        ),
        ("a NumPy array", 0.01, "model[1](paddle.to_tensor(model[0](x).numpy())).sum().backward()"),
    ],
)
def test_a_later_model_gets_the_verdict_that_the_first_would(run, verdict, rate, body):
    run("%backward_debug --watch")
    run(MODEL)
    run("train([good] * 30)")
    run("def step(loss): optimizer.clear_grad(); loss.backward(); optimizer.step()")
    build = (
        "model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)), paddle.ones([3, 2]) * 2\n"
        f"optimizer = paddle.optimizer.SGD({rate}, parameters=model.parameters())\n"
    )
    for attempt in range(2):
        shown = run(f"{build}for _ in range(8):\n    {body}".replace("\n", "\n" * (attempt + 1)))
        assert verdict in " ".join(shown.split())


def test_a_loop_that_stops_clearing_in_a_later_cell_is_warned_of(run):
    run("%backward_debug --watch")
    run(MODEL)
    loop = "for _ in range(30): model(good).sum().backward(); optimizer.step()"
    for _ in range(3):  # A gradient crosses each seam between these two loops.
        assert run("train([good] * 30)") == run(f"{loop}; optimizer.clear_grad()") == ""
    assert "not-cleared" in run(loop)


def test_the_magics_work_inside_a_watch_and_show_one_report(run):
    run("%backward_debug --watch")
    run(MODEL)
    assert "finding" not in run("%%sot --text\ny = good * 2") and run.result.success
    assert run("%%backward_debug\ntrain([bad])").count("log made -Inf") == 1
    assert run("1;") == ""


def test_unloading_the_extension_ends_the_watch(run):
    run("%backward_debug --watch")
    run("%unload_ext sot_notebook")
    assert not patches._installed and not observers.installed
    run("%load_ext sot_notebook")


@pytest.mark.parametrize("line", ["--watch x = 1", "--watch --no-watch"])
def test_the_option_stands_alone(run, line):
    assert "on a line of its own" in run(f"%backward_debug {line}")


def test_an_option_that_could_not_change_the_report_so_far_is_refused(run):
    run("%backward_debug --watch")
    assert "--ignore applies to code" in run("%backward_debug --ignore mode")
    assert "--stop applies to code" in run("%backward_debug --stop")
    assert "needs code to run" in run("%backward_debug --fingerprint taken")


@pytest.mark.torch
def test_a_framework_that_is_imported_later_is_watched():
    cells = [
        "%load_ext sot_notebook",
        "%backward_debug --watch",
        "import sys; assert 'torch' not in sys.modules and 'numpy' not in sys.modules",
        "import torch; torch.zeros(1, requires_grad=True).sqrt().backward()",
    ]
    program = f"import IPython; [*map(IPython.InteractiveShell.instance().run_cell, {cells})]"
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "SqrtBackward0 turned a finite gradient into Inf" in shown and "Error" not in shown
