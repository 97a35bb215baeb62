"""`python -m sot_notebook run` and `show`."""

import signal

import pytest

import sot_notebook
from sot_notebook.commands import main

RUN = "-m", "sot_notebook", "run"

TRAIN = """
    import os
    import sot_notebook.engine as paddle
    os.chdir(os.sep)
    x = paddle.to_tensor([0.0, 4.0], stop_gradient=False)
    root = paddle.jit.to_static(lambda x: paddle.sqrt(x).sum())
    root(x).backward()
    print("done")
"""


def test_script_gives_a_trace_and_a_report(python, tmp_path, capsys):
    done = python(*RUN, "train.py", files={"train.py": TRAIN})
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert done.stderr.startswith("SqrtGradNode")
    saved = sot_notebook.load(tmp_path / "train.sot.json")
    assert len(saved.graphs) == len(saved.trace.graphs) == 1
    assert (saved.findings[0].origin.label, saved.findings[0].origin.lineno) == ("train.py", 5)
    assert main(["show", str(tmp_path / "train.sot.json"), "--html", str(tmp_path / "a.html")]) == 0
    assert capsys.readouterr().out == f"{saved!r}\n"
    assert "<title>train.py" in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "ending", ["", "sys.exit(3)", "sys.exit('why')", "def f(): {}['k']\nf()", "1 +* 2"]
)
def test_script_behaves_as_under_python(python, ending):
    source = (
        "import pickle, sys, helper\nclass A: pass\npickle.dumps(A())\n"
        f"print(__name__, __file__, sys.argv, sys.path[0], 'numpy' in sys.modules)\n{ending}"
    )
    files, command = {"s.py": source, "helper.py": ""}, ["s.py", "-q", "--", "-o", "x"]
    plain, observed = python(*command, files=files), python(*RUN, "-q", *command)
    assert (observed.returncode, observed.stdout) == (plain.returncode, plain.stdout)
    assert observed.stderr == plain.stderr


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ("raise KeyError('k')", 1, "KeyError('k')"),
        ("sys.exit(0)", 0, None),
        ("signal.raise_signal(signal.SIGINT)", 130, "KeyboardInterrupt()"),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, "SystemExit('SIGTERM')"),
    ],
)
def test_rank_saves_however_it_ends(python, tmp_path, ending, status, error):
    files = {"s.py": f"import signal, sys\n{ending}"}
    done = python(*RUN, "-o", "job", "s.py", files=files, RANK="1", WORLD_SIZE="2")
    assert done.returncode == status
    saved = sot_notebook.load(tmp_path / "job" / "rank1.json")
    assert (saved.rank, saved.error) == (1, error)


def test_framework_imported_by_a_helper_is_found(python, tmp_path):
    python(*RUN, "-o", "out.json", "s.py", files={"s.py": "import train", "train.py": TRAIN})
    assert sot_notebook.load(tmp_path / "out.json").findings[0].origin.label == "train.py"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.py"], "No such file or directory: 'absent.py'"),
        (["run", "-o", "s.py", "s.py"], "would overwrite the script"),
        (["run", "-o", "s.py/out.json", "s.py"], "s.py"),
        (["run", "--max-steps", "-1", "s.py"], "--max-steps must be 0 or more"),
        (["show", "absent.json"], "absent.json"),
        (["show", "s.py"], "Cannot load s.py"),
        (["show", "."], "no file like rank0.json"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(
    tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.py").write_text("print('ran')")
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert message in err
