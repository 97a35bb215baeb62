"""The text form, from records made here."""

from dataclasses import replace

from sot_notebook.trace.backward import Diagnosis, Finding
from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import Checked, Compared, Numerics, OperatorCount
from sot_notebook.trace.translation import FailedGuard, Graph, GraphOp, Recompile, Stop, Translation
from sot_notebook.widgets.text import render


def at(lineno, line, function="f", **details):
    return Location("/tmp/kernel_71/9.py", lineno, line, function, cell=3, **details)


def recompile(before, after):
    guard = FailedGuard("t == 1.0", "self.t", before, after, at(4, "h = x / self.t"))
    return Recompile("f", at(1, "def f(x):"), (guard,))


def test_translation():
    op = GraphOp("add", (), (), "", None)
    run = Translation(
        "engine",
        "Python 3.11",
        "train",
        graphs=(Graph(0, "f", at(1, "def f(x):"), (op, op), (), ""),),
        breaks=(
            Stop("print", at(9, "print(loss.item())"), "Prints.", expected=True, count=200),
            Stop("item", at(9, "print(loss.item())"), "Reads.", expected=True, count=200),
            Stop("branch", at(6, "if h.sum() > 0:"), "Branches.", "Use where.", "Net.gate"),
        ),
        recompiles=(recompile("1.0", "1.1"), recompile("1.1", "1.2"), recompile("1.2", "1.3")),
        cache_hits=1200,
        notes=("A note.",),
    )
    assert render(run).splitlines() == [
        "train: 1 graph (2 ops), 1 break, 3 recompiles, 1,200 cache hits  [engine, Python 3.11]",
        "break      In [3] line 6, Net.gate  if h.sum() > 0:",
        "           Branches. Use where.",
        "recompile  In [3] line 4  h = x / self.t  (3 times)",
        "           self.t was 1.0, then 1.1, ..., now 1.3",
        "expected   In [3] line 9  print(loss.item())  (200 times)",
        "note       A note.",
    ]


def test_expected_breaks_share_a_row():
    breaks = tuple(Stop("print", at(n, "print()"), "", expected=True) for n in (9, 2, 3, 4, 6))
    [_, row] = render(Translation("engine", "", breaks=breaks)).splitlines()
    assert row == "expected   In [3] lines 2-4, 6, 9: nothing to fix"


def test_one_change_is_told_once():
    failed = tuple(FailedGuard("", f"net.{name}.training", "True", "False") for name in "abc")
    again = Recompile("f", at(1, "def f(x):"), failed)
    lines = render(Translation("engine", "", recompiles=(again, again))).splitlines()
    assert lines[2:] == ["           net.a.training was True, now False (and 2 more like it)"]


def test_long_lists_are_cut_and_say_so():
    breaks = tuple(Stop("call", at(n, "f()"), "Calls.") for n in range(1, 31))
    lines = render(Translation("torch", "torch 2.13, Python 3.11", breaks=breaks)).splitlines()
    assert lines[0] == "no graph, 30 breaks  [torch 2.13, Python 3.11]"
    assert lines[-1].strip() == "... and 22 more in .breaks"


def test_users_text_cannot_drive_the_terminal():
    stop = Stop("call", at(1, "f('\x1b[2J')"), "Calls \ud800.")
    text = render(Translation("engine", "Python 3.11", breaks=(stop,)))
    assert "f('\\x1b[2J')" in text
    assert "Calls \\ud800." in text


def test_diagnosis():
    origin = at(10, "距离 = paddle.sqrt(s)", "distances", columns=(5, 19))
    library = replace(at(70, "return self.forward(x)"), library=True, package="peft")
    stack = (at(18, "loss = spread(e)", "<cell>"), library, origin)
    finding = Finding(
        "nonfinite", "SqrtGradNode", "SqrtGradNode made Inf.", origin, stack, "Add an epsilon."
    )
    finding = replace(finding, reached=("e.grad",), pass_number=2)
    run = Diagnosis("engine", "Python 3.11", findings=(finding,), pass_count=3)
    assert render(run).splitlines() == [
        "SqrtGradNode made Inf.",
        "  In [3] line 18, in <cell>     loss = spread(e)",
        "  ... 1 frame in peft",
        "  In [3] line 10, in distances  距离 = paddle.sqrt(s)",
        "                                       ^^^^^^^^^^^^^^",
        "  First in backward pass 2. It reached: e.grad. Add an epsilon.",
        "1 finding in 3 backward passes  [engine, Python 3.11]",
    ]


def test_the_frameworks_own_frames_are_shown_only_if_there_is_no_other():
    def rows(*stack):
        finding = Finding("nograd", "", "It was cut.", None, stack)
        return render(Diagnosis("torch", "torch 2.13", findings=(finding,))).splitlines()[1:-1]

    user = at(1, "loss.backward()")
    torch = replace(at(2, "_engine_run_backward("), library=True, package="torch")
    peft = replace(at(3, "x = x.detach()"), library=True, package="peft")
    assert rows(user, torch, torch) == ["  In [3] line 1, in f  loss.backward()"]
    assert rows(user, torch, peft, torch)[1:] == ["  In [3] line 3, in f  x = x.detach()"]
    assert rows(torch) == ["  In [3] line 2, in f  _engine_run_backward("]


def test_what_was_not_seen_is_not_called_healthy():
    run = Diagnosis("engine", "Python 3.11")
    assert render(run).startswith("no backward pass was seen")
    assert render(replace(run, pass_count=1)).startswith("no finding in 1 backward pass  [")
    run = replace(run, pass_count=1, looked_for=("error", "NaN"))
    assert render(run).startswith("no error or NaN in 1 backward pass")
    doubtful = render(replace(run, has_gaps=True))
    assert doubtful.startswith(
        "no finding in 1 backward pass, but part of the run was not observed"
    )
    finding = Finding("raises", "AddBackward0", "It raised.", None, ())
    assert "The forward line was not observed." in render(replace(run, findings=(finding,)))


def test_numerics():
    wide = Checked("exp", "out", "float32", 4, 0, 0, 0, 7e4, 1.0, 2e4, at(5, "e = z.exp()"))
    narrow = replace(wide, dtype="float16", infs=1, maximum=float("inf"))
    run = Numerics(
        "engine",
        "Python 3.11",
        operators=(OperatorCount("matmul", 12, 0, 1, 0),),
        comparison=(Compared(wide, wide), Compared(wide, narrow, "Overflows float16.")),
        parts_at=1,
    )
    assert render(run).splitlines() == [
        "the runs part at tensor 2 of 2 (1 flagged), 1 operator  [engine, Python 3.11]",
        "parts      In [3] line 5  e = z.exp()",
        "           Overflows float16.",
        "           exp in float32: 0 NaN, 0 Inf and 0 zero of 4; min 1, max 7e+04",
        "           exp in float16: 0 NaN, 1 Inf and 0 zero of 4; min 1, max inf",
        "  op      float16  bfloat16  float32  other",
        "  matmul       12         0        1      0",
    ]
