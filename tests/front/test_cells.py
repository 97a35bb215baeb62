"""A cell under a magic behaves as it does without it."""

import inspect
import re
import signal
import sys
import traceback
from functools import partial

import pytest

pytestmark = pytest.mark.parametrize(
    "magic", ["%%sot -q", "%%backward_debug -q", "%%sot -q\n%%backward_debug -q"]
)

SAME = {
    "value": "a = 2\nb = a * 3\nb + 1",
    "semicolon": "print('once')\n1 + 1;  # silent",
    "no value": "a = 1\nif a:\n    a + 1",
    "definitions": "class A:\n    n = 3\ndef f(k):\n    return [A.n * i for i in range(k)]\nf(3)",
    "line magic": "here = %pwd\n%xmode Context\nbool(here)",
    "shell": "lines = !echo one\nlist(lines)",
    "braces": "a = '{a} $a'\nprint(a)",
    "future": "from __future__ import annotations\ndef f(x: Unknown): pass\nf.__annotations__",
    "await": "import asyncio\na = await asyncio.sleep(0, 4)\nawait asyncio.sleep(0, a + 1)",
    "indented": "    a = 1\n    a + 1",
    "non-ASCII": "größe = '大'\nprint(größe)",
}


def frames(error):
    """Below the shell's own frame, which it never shows."""
    return [(frame.lineno, frame.name) for frame in traceback.extract_tb(error.__traceback__)[1:]]


def unnumbered(text):
    return re.sub(r"Out\[\d+\]", "Out", text)


def height(magic):
    return magic.count("\n") + 1


@pytest.mark.parametrize("body", SAME.values(), ids=SAME)
def test_same_output_value_and_variables(shell, run, ns, magic, body):
    def observe(cell):
        outcome = run(cell)
        shell.compile.reset_compiler_flags()
        made = [name for name in ns.keys() - shell.user_ns_hidden if not name.startswith("_")]
        names = {name: type(ns.pop(name)) for name in made}
        return unnumbered(outcome.out), outcome.err, outcome.result.result, names

    assert observe(f"{magic}\n{body}") == observe(body)


@pytest.mark.parametrize("mode", ["all", "last", "last_expr_or_assign", "none"])
def test_interactivity_setting_is_kept(shell, run, magic, mode):
    shell.ast_node_interactivity = mode
    for body in ["1\n2\na = 3", "for i in range(2):\n    i", "7"]:
        assert unnumbered(run(f"{magic}\n{body}").out) == unnumbered(run(body).out)


def test_runs_once(run, ns, magic):
    ns["calls"] = []
    run(f"{magic}\ncalls.append(1)\ncalls.append(2) or len(calls)")
    assert ns["calls"] == [1, 2]
    assert ns["_"] == 2


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, StopIteration, SyntaxError])
def test_error_is_the_users_own_with_their_frames_only(run, ns, magic, kind):
    ns["planted"] = kind("planted")
    outcome = run(f"{magic}\nbefore = 1\ndef f():\n    raise planted\nf()\nafter = 1", fails=True)
    top = height(magic)
    assert outcome.error is ns["planted"] is sys.last_value
    assert frames(outcome.error) == [(top + 4, "<module>"), (top + 3, "f")]
    assert ns["before"] == 1
    assert "after" not in ns
    assert "sot_notebook" not in outcome.out
    assert "run_cell_magic" not in outcome.out


def test_debugger_finds_the_failing_frame(run, magic):
    run(f"{magic}\ndef f(width):\n    return 1 / width\nf(0)", fails=True)
    *_, (frame, _) = traceback.walk_tb(sys.last_traceback)
    assert frame.f_locals["width"] == 0


def test_engine_frames_are_hidden_in_causes_too(run, magic):
    run("import sot_notebook.engine as paddle")
    cell = (
        "try:\n    paddle.ones([2]) + paddle.ones([3])\n"
        "except ValueError as e:\n    raise KeyError('k') from e"
    )
    outcome = run(f"{magic}\n{cell}", fails=True)
    assert "direct cause" in outcome.out
    assert "sot_notebook" not in outcome.out


def test_error_after_await(run, magic):
    outcome = run(f"{magic}\nimport asyncio\nawait asyncio.sleep(0)\n1 / 0", fails=True)
    assert frames(outcome.error) == [(height(magic) + 3, "<module>")]


@pytest.mark.filterwarnings("ignore:To exit")
def test_system_exit(run, magic):
    assert run(f"{magic}\nraise SystemExit(3)", fails=True).error.code == 3


def test_interrupt_outside_the_users_code_shows_none_of_our_frames(run, magic, monkeypatch):
    # A built-in, so that the interrupt comes from the frame of ours that calls it.
    interrupt = partial(signal.default_int_handler, signal.SIGINT)
    monkeypatch.setattr("sot_notebook.shell.runs.awaits", interrupt)
    outcome = run(f"{magic}\na = 1", fails=True)
    assert isinstance(outcome.error, KeyboardInterrupt)
    assert frames(outcome.error) == []


def test_real_interrupt_runs_finally(run, ns, magic):
    cell = (
        "import signal\ntry:\n    signal.raise_signal(signal.SIGINT)\n    reached = True\n"
        "finally:\n    cleaned = True"
    )
    assert isinstance(run(f"{magic}\n{cell}", fails=True).error, KeyboardInterrupt)
    assert ns["cleaned"]
    assert "reached" not in ns


@pytest.mark.parametrize(("above", "below"), [("", ""), ("\n\n\n", "\n\n"), ("%%capture\n", "")])
def test_line_numbers_are_the_gutters(shell, run, ns, magic, above, below):
    run("pass")
    cell = f"{above}{magic}\n{below}def f(): pass"
    assert shell.run_cell(cell, store_history=True).success
    code = ns["f"].__code__
    assert code.co_firstlineno == len(cell.splitlines())
    assert shell.compile.format_code_name(code.co_filename) == ("Cell", "In[2]")
    assert inspect.getsource(ns["f"]) == "def f(): pass\n"


@pytest.mark.parametrize("bad", ["b = (1 +* 2)", "  b = 1", "return 1", "b = 'open"])
def test_syntax_error_names_its_line(run, ns, magic, bad):
    outcome = run(f"{magic}\na = 1\n{bad}", fails=True)
    assert isinstance(outcome.error, SyntaxError)
    assert outcome.error.lineno == height(magic) + 2
    assert f"In[1], line {outcome.error.lineno}" in outcome.out
    assert "Traceback" not in outcome.out
    assert "a" not in ns


def test_bad_dedent_names_its_line(run, magic):
    error = run(f"{magic}\nif 1:\n        a = 1\n    b = 2", fails=True).error
    assert (type(error), error.lineno) == (IndentationError, height(magic) + 3)


@pytest.mark.parametrize("body", ["", "\n\n", "# only a comment"])
def test_empty_cell(run, magic, body):
    message = run(f"{magic}\n{body}", fails=True).err
    assert "cell body is empty" in message or "no code to run" in message
