"""Options, the line form, stacking, and loading the extension."""

import traceback
from dataclasses import replace

import pytest
from IPython.core.error import UsageError

from sot_notebook import Report, Trace
from sot_notebook.producers.table import PRODUCERS

both = pytest.mark.parametrize("name", ["sot", "backward_debug"])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%sot --nonsense\nran = 1", "unrecognized arguments: --nonsense"),
        ("%%backward_debug --fresh\nran = 1", "unrecognized arguments: --fresh"),
        ("%%sot --fre\nran = 1", "unrecognized arguments: --fre"),
        ("%sot -z ran = 1", "unrecognized arguments: -z"),
        ("%%sot --on jax\nran = 1", "invalid choice: 'jax'"),
        ("%%sot -o 1st\nran = 1", "'1st' cannot be the name of a variable"),
        ("%%sot -o\nran = 1", "expected one argument"),
        ("%%sot --max-steps many\nran = 1", "'many' is not a whole number"),
        ("%%sot ran = 1\nran = 2", "Put 'ran = 1' on the next line"),
        ("%%sot\n%%sot\nran = 1", "%%sot is given twice"),
        ("%%sot --on engine\n%%backward_debug --on torch\nran = 1", "--on options differ"),
        ("%sot", "There is no code to run. Put it after %sot"),
        ("%sot ran = await f()", "put the code in a cell that starts with %%sot"),
    ],
)
def test_misuse_is_named_and_nothing_runs(run, ns, cell, message):
    outcome = run(cell, fails=True)
    assert isinstance(outcome.error, UsageError)
    assert message in outcome.err
    assert "ran" not in ns


def test_framework_that_is_not_installed(run, monkeypatch):
    monkeypatch.setitem(PRODUCERS, "torch", replace(PRODUCERS["torch"], module="not_installed"))
    assert "cannot observe torch: it is not installed" in run("%sot --on torch 1", fails=True).err


@both
def test_help_lists_the_options(shell, name):
    text = shell.find_cell_magic(name).__doc__
    assert all(option in text for option in ("-o NAME", "--on", "--text", "-q"))
    assert ("--fresh" in text) == ("--strict" in text) == (name == "sot")


@pytest.mark.parametrize(("name", "kind"), [("sot", Trace), ("backward_debug", Report)])
def test_result_is_bound_and_shown_when_the_cell_raises(run, ns, name, kind):
    outcome = run(f"%%{name} -o result  # a comment\n{{}}['k']", fails=True)
    assert type(ns["result"]) is kind
    assert ns["result"].error == "KeyError('k')"
    assert outcome.out.startswith(repr(ns["result"]))


@both
@pytest.mark.parametrize(
    ("options", "times"), [("", 1), ("--text", 1), ("-q", 0), ("-q --text", 0)]
)
def test_report_is_shown_once_unless_quiet(run, name, options, times):
    assert run(f"%%{name} {options}\na = 1").out.count("[engine, Python") == times


@both
def test_statement_is_taken_as_typed(run, ns, name):
    ns["a"] = 2
    run(f"b = %{name} -q f'{{a}}  $a' + \"-o 'x'\"")
    assert ns["b"] == "2  $a-o 'x'"
    assert run(f"%{name} -q -- -a").result.result == -2
    assert run(f"%{name} -q a;").result.result is None


@both
def test_line_form_reads_a_functions_locals(run, name):
    assert run(f"def f(k):\n    r = %{name} -q k + 1\n    return r\nf(2)").result.result == 3


@both
def test_line_form_fails_at_its_own_line(run, ns, name):
    outcome = run(f"a = 1\nif a:\n    %{name} -q 1 / 0", fails=True)
    assert [frame.lineno for frame in traceback.extract_tb(outcome.error.__traceback__)[1:]] == [3]
    assert "run_line_magic" not in outcome.out
    run(f"try:\n    %{name} -q 1 / 0\nexcept ZeroDivisionError:\n    caught = True")
    assert ns["caught"]


def test_line_form_inside_the_other_magic(run):
    outcome = run("%%backward_debug -q\na = 1\n%sot -q a / 0", fails=True)
    assert [frame.lineno for frame in traceback.extract_tb(outcome.error.__traceback__)[1:]] == [3]


@pytest.mark.parametrize(
    "head",
    [
        "%%sot -o trace\n%%backward_debug -o report\n",
        "%%backward_debug -o report\n\n%%sot -o trace\n",
        "%sot -o trace %backward_debug -o report ",
    ],
)
def test_magics_stack(run, ns, head):
    run("import sot_notebook.engine as paddle\nx = paddle.to_tensor([0.0], stop_gradient=False)")
    run(f"{head}paddle.sqrt(x).sum().backward()")
    assert ns["trace"].graphs
    origin = ns["report"].findings[0].origin
    assert (origin.cell, origin.lineno) == (2, head.count("\n") + 1)


def test_unchanged_cell_reuses_its_translation_under_the_new_count(run, ns):
    run("import sot_notebook.engine as paddle\nx = paddle.ones([2])")
    body = "y = x * 2 + 1\nz = y.numpy()"
    run(f"%%sot -o first\n{body}")
    run(f"%%sot -o second\n{body}")
    run(f"%%sot -o fresh --fresh\n{body}")
    assert ns["first"].cache_hits == ns["fresh"].cache_hits == 0 < ns["second"].cache_hits
    assert {step.location.cell for step in ns["fresh"].steps} == {4}


def test_strict_raises_at_the_break(run, ns):
    run("import sot_notebook.engine as paddle\nx = paddle.ones([2])")
    outcome = run("%%sot --strict\nif x.sum() > 0:\n    taken = True", fails=True)
    assert outcome.error.stop.location.lineno == 2
    assert "taken" not in ns


def test_max_steps(run, ns):
    outcome = run("%%sot -o trace --max-steps 4\na = 1\nb = a + 1\nc = b + 1")
    assert len(ns["trace"].steps) == 4
    assert "dropped at the limit of 4" in outcome.out


def test_reload_and_unload_leave_nothing_behind(shell, run):
    def installed():
        return len(shell.input_transformers_post), len(shell.configurables)

    loaded = installed()
    run("%reload_ext sot_notebook")
    assert installed() == loaded
    assert run("%sot -q 1 + 1").result.result == 2
    run("%unload_ext sot_notebook")
    assert installed() == (loaded[0] - 1, loaded[1] - 2)
    assert "showtraceback" not in vars(shell)
    assert "not found" in run("%%sot\n1", fails=True).err
    assert "not found" in run("%backward_debug", fails=True).err


def test_imports_stay_light(python):
    source = """
        import sys
        def loaded(*names):
            print([name for name in names if name in sys.modules])
        import sot_notebook
        from sot_notebook import record, load
        loaded("IPython", "ipywidgets", "numba", "numpy")
        import sot_notebook.engine
        loaded("IPython", "ipywidgets", "numba")
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_cell("%load_ext sot_notebook")
        loaded("numba", "paddle", "torch", "ipywidgets")
        shell.run_cell("%backward_debug")
        shell.run_cell("import sot_notebook.engine as paddle")
        shell.run_cell("%sot -q y = paddle.tanh(paddle.ones([64, 64]) * 2).sum()").raise_error()
        loaded("numba")
    """
    done = python("light.py", files={"light.py": source})
    assert done.stdout.split() == ["[]"] * 4
    assert "No backward pass has failed, so there is nothing to explain" in done.stderr
