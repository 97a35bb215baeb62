"""Which rank of a job went bad first, from files made here."""

from pathlib import Path

import pytest

import sot_notebook
from sot_notebook.observing.scripts import Rank, output_path
from sot_notebook.trace import files
from sot_notebook.trace.backward import Diagnosis, Finding
from sot_notebook.trace.location import Location
from sot_notebook.trace.script import Script
from sot_notebook.trace.translation import Translation


def rank(passes=5, found=None, phase="derivative", error=None, ended=10.0, terminated=False):
    """What a process saw, short of its rank. `found` is a kind and a pass."""
    findings = ()
    if found:
        origin = Location("train.py", 7, "y = x.sqrt()")
        details = {"phase": phase, "pass_number": found[1]}
        findings = (Finding(found[0], "SqrtBackward0", "It went wrong.", origin, (), **details),)
    diagnosis = Diagnosis("torch", "torch 2", findings=findings, pass_count=passes, error=error)
    return lambda number, ranks: Script(
        Translation("torch", "torch 2"), diagnosis, ended - 5, ended, number, ranks, terminated
    )


def load(folder, *ranks):
    for number, make in enumerate(ranks):
        if make:
            files.save(make(number, len(ranks)), folder / f"rank{number}.json")
    return sot_notebook.load(folder)


STOPPED = {"error": "SystemExit('SIGTERM')", "terminated": True}


@pytest.mark.parametrize(
    ("ranks", "first"),
    [
        ([rank(), rank()], ()),
        ([rank(found=("nonfinite", 4)), rank(found=("nonfinite", 3), ended=11)], (1,)),
        ([rank(found=("nonfinite", 3), phase="accumulation"), rank(found=("nonfinite", 3))], (1,)),
        ([rank(found=("nonfinite", 3)), rank(found=("nonfinite", 3), ended=11)], (0, 1)),
        ([rank(found=("nograd", 1)), rank(found=("nonfinite", 3))], (1,)),
        ([rank(3, ("raises", 3), error="Lost()", ended=11), rank(2, error="KeyError()")], (1,)),
        ([rank(1, ended=9, **STOPPED), rank(2, error="KeyError()")], (1,)),
    ],
)
def test_first_bad(tmp_path, ranks, first):
    assert load(tmp_path, *ranks).first_bad == first


def test_text_gives_the_rank_then_its_report(tmp_path):
    job = load(tmp_path, rank(**STOPPED), rank(found=("nonfinite", 3)), rank(**STOPPED))
    assert repr(job).splitlines()[:5] == [
        "Of 3 recorded ranks, rank 1 went bad first",
        "  ranks 0, 2: stopped from outside",
        "  rank 1: NaN or Inf at train.py line 7 in backward pass 3",
        "",
        "It went wrong.",
    ]
    job.to_html(tmp_path / "job.html")
    assert (tmp_path / "job.html").stat().st_size > 0


def test_missing_and_old_files_are_pointed_out(tmp_path):
    text = " ".join(repr(load(tmp_path, rank(ended=500), None, rank())).split())
    assert "There is no file from rank 1" in text
    assert "The file of rank 2 was written before rank 0 started" in text


def test_hidden_files_and_an_absurd_count_do_no_harm(tmp_path):
    (tmp_path / "._rank0.json").write_bytes(b"\0\5")
    files.save(rank()(0, 10**15), tmp_path / "rank0.json")
    text = " ".join(repr(sot_notebook.load(tmp_path)).split())
    assert "ranks 1, 2, 3, 4, 5, 6, 7, 8 and 999,999,999,999,991 more" in text


def test_two_jobs_in_one_folder(tmp_path):
    files.save(rank()(0, 1), tmp_path / "other.rank0.json")
    with pytest.raises(ValueError, match="more than one job"):
        load(tmp_path, rank())


@pytest.mark.parametrize(
    ("output", "rank", "path"),
    [
        (None, None, "train.sot.json"),
        ("runs/", None, "runs/train.sot.json"),
        ("a.json", None, "a.json"),
        (None, Rank(1, 2), "train.sot/rank1.json"),
        ("runs", Rank(1, 2), "runs/rank1.json"),
        ("runs/a.json", Rank(1, 2), "runs/a.rank1.json"),
    ],
)
def test_where_a_process_saves(output, rank, path):
    assert output_path(output, Path("src/train.py"), rank) == Path(path)
