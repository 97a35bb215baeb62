"""What happens in real sessions: reloaded modules, threads, other magics and awkward objects."""

import os
import sys

import pytest

both = pytest.mark.parametrize("magic", ["%%sot", "%%backward_debug"])

SET_UP = """
import sot_notebook.engine as paddle
x = paddle.to_tensor([0.0, 4.0], stop_gradient=False)
"""
MODULE = (
    "# Größe\r\n\r\ndef root(größe):\r\n\treturn größe.sqrt() if größe.sum() > 0 else größe\r\n"
)


@pytest.fixture(autouse=True)
def tensor(run):
    run(SET_UP)


@pytest.fixture
def module(run, tmp_path, monkeypatch):
    """A module with CRLF, tabs and non-ASCII names in a non-ASCII folder, and a way to edit it."""
    path = tmp_path / "模型 ü" / "módulo.py"
    path.parent.mkdir()
    path.write_bytes(MODULE.encode())
    monkeypatch.syspath_prepend(path.parent)
    run("import importlib, módulo")

    def edit(text):
        later = path.stat().st_mtime + 10
        path.write_bytes(text.encode())
        os.utime(path, (later, later))

    yield edit
    del sys.modules["módulo"]


def verdicts(run, ns):
    run("%%sot -o trace\n%%backward_debug -o report\nmódulo.root(x).sum().backward()")
    lines = ns["trace"].breaks[0].location, ns["report"].findings[0].origin
    return {(each.lineno, each.line) for each in lines}, ns["trace"].notes + ns["report"].notes


def test_a_reloaded_module_shows_its_new_lines(run, ns, module):
    line = "return größe.sqrt() if größe.sum() > 0 else größe"
    assert verdicts(run, ns) == ({(4, line)}, ())
    module("\r\n" * 5 + MODULE.replace("> 0", "> 1"))
    run("importlib.reload(módulo)")
    assert verdicts(run, ns) == ({(9, line.replace("> 0", "> 1"))}, ())


@pytest.mark.parametrize("shift", [1, 5])
def test_lines_that_no_longer_fit_their_file_are_doubted(run, ns, module, shift):
    module("\r\n" * shift + MODULE)
    _, notes = verdicts(run, ns)
    assert len(notes) == 2
    assert all(note.startswith("The lines shown from módulo.py may be wrong") for note in notes)


def test_a_full_autoreload_is_followed(shell, run, ns, module):
    run("%load_ext autoreload")
    has_choice = "--full" in shell.find_magic("autoreload").__doc__
    run(f"%autoreload 2 {'--full' * has_choice}")
    run("fast = paddle.jit.to_static(módulo.root); fast(x)")
    module("\r\n" + MODULE.replace("sqrt()", "sqrt() * 3"))
    assert run("%sot -q fast(x).tolist()").result.result == [0.0, 6.0]
    assert verdicts(run, ns) == ({(5, "return größe.sqrt() * 3 if größe.sum() > 0 else größe")}, ())


def test_a_function_with_no_source(run, ns):
    run("exec('def root(x):\\n    return x.sqrt() if x.sum() > 0 else x')")
    run("%%sot -o trace\n%%backward_debug -o report\nroot(x).sum().backward()")
    for location in ns["trace"].breaks[0].location, ns["report"].findings[0].origin:
        assert (location.filename, location.lineno, location.line) == ("<string>", 2, "")


@both
def test_threads_are_said_to_be_unobserved(run, magic):
    cell = "import threading\nt = threading.Thread(target=x.sum().backward)\nt.start()\nt.join()"
    assert "This code starts threads" in run(f"{magic}\n{cell}").out


@both
def test_a_cell_magic_underneath_is_pointed_out(run, ns, magic):
    run(f"{magic} -o result\n%%capture\ny = x + 1")
    assert ns["result"].notes[0].endswith(f"Put %%capture above {magic}.")
    assert ns["y"].tolist() == [1.0, 5.0]


def test_a_star_import_is_nothing_to_fix(run, ns):
    run("%%sot --strict -o trace\nfrom operator import *")
    assert not ns["trace"].fallbacks
    assert "itemgetter" in ns


@both
def test_no_repr_of_the_users_is_called(run, ns, magic):
    run("""
        called = []
        class Spy:
            def __repr__(self):
                called.append(self)
                return "spy"
            __str__ = __repr__
        class Oops(Spy, Exception): pass
        class Net(Spy, paddle.nn.Layer):
            def forward(self, x, extra):
                try:
                    raise Oops(extra)
                except Oops:
                    return x.sqrt() if x.sum() > 0 else x
        net = paddle.jit.to_static(Net())
    """)
    run(f"{magic} -o result\nfor extra in Spy(), {{Spy(): 1}}:\n    net(x, extra).sum().backward()")
    assert "Net" in repr(ns["result"])
    assert ns["called"] == []


@both
@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ("sot_notebook.widgets.show", "could not show its result: MemoryError()"),
        ("sot_notebook.observing.observation.stale_source_notes", "making it raised MemoryError()"),
    ],
)
def test_a_fault_of_ours_keeps_the_cells_outcome(run, magic, broken, message, monkeypatch):
    def fail(*args, **kwargs):
        raise MemoryError

    monkeypatch.delenv("SOT_NOTEBOOK_RAISE_FAULTS")
    monkeypatch.setattr(broken, fail)
    outcome = run(f"{magic}\n6 * 7")
    assert outcome.result.result == 42
    assert message in outcome.out + outcome.err
    assert isinstance(run(f"{magic}\n1 / 0", fails=True).error, ZeroDivisionError)
