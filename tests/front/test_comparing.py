"""Fingerprints from the magic and from the command line."""

import re

import sot_notebook
from sot_notebook.commands import main

SCRIPT = """
    import sys
    import sot_notebook.engine as paddle
    x = paddle.to_tensor([1.0, 4.0], stop_gradient=False)
    y = x.sqrt() * float(sys.argv[1])
    y.sum().backward()
    sys.exit(3)
"""


def test_the_magic_takes_a_fingerprint_and_compare_shows_itself_once(run, ns):
    run("import sot_notebook, sot_notebook.engine as paddle")
    for name, axis in (("old", -1), ("new", 0)):
        run(f"""
            %%backward_debug --fingerprint {name} -q
            scores = paddle.to_tensor([[1.0, 2.0], [4.0, 3.5]], stop_gradient=False)
            weights = paddle.nn.functional.softmax(scores, {axis})
            weights.square().sum().backward()
        """)
    headline, *lines = run("sot_notebook.compare(old, new)").out.splitlines()
    assert re.fullmatch(r"The runs part in step 1, forward: softmax differs by \d\d% .*", headline)
    assert lines[:2] == [
        "  old  In [2] line 3   weights = paddle.nn.functional.softmax(scores, -1)",
        "  new  In [3] line 3   weights = paddle.nn.functional.softmax(scores, 0)",
    ]
    assert run("comparison = sot_notebook.compare(old, new)\ncomparison").out.count("part in") == 1
    assert run("comparison").out.count("part in") == 1


def test_the_fingerprint_is_bound_when_the_cell_raises(run, ns):
    run("import sot_notebook.engine as paddle")
    run("%%backward_debug --fingerprint taken\npaddle.ones([2]).exp()\n{}['k']", fails=True)
    assert (ns["taken"].error, len(ns["taken"].search("exp result"))) == ("KeyError('k')", 1)
    assert "needs code to run" in run("%backward_debug --fingerprint taken", fails=True).err
    assert "takes one cell" in run("%backward_debug --watch --fingerprint taken", fails=True).err


def test_a_script_saves_its_fingerprint_however_it_ends(python, tmp_path, capsys):
    command = "-m", "sot_notebook", "run", "--fingerprint"
    done = python(*command, "a.json", "train.py", "2", files={"train.py": SCRIPT})
    assert (done.returncode, done.stderr.splitlines()[-1]) == (3, "Fingerprint saved to a.json")
    python(*command, "b.json", "train.py", "3", RANK="1", WORLD_SIZE="2")
    assert main(["compare", str(tmp_path / "a.json"), str(tmp_path / "b.rank1.json")]) == 1
    assert "train.py line 4" in capsys.readouterr().out
    assert sot_notebook.load(tmp_path / "train.sot.json").pass_count == 1
    clash = python(*command, "train.sot.json", "train.py", "2")
    assert (clash.returncode, "would both be saved" in clash.stderr) == (2, True)
