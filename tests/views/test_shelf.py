from dataclasses import replace

import pytest

from sot_notebook.trace.numerics import Numerics
from sot_notebook.widgets.shelf import SotViews
from tests.views import runs
from tests.views.unpacking import unpack


def test_the_defaults_are_those_in_the_docs():
    assert (SotViews().max_runs, SotViews().max_embedded_bytes) == (50, 1_000_000)


def test_the_oldest_run_goes_first():
    shelf = SotViews(max_runs=2)
    keys = [shelf.keep(Numerics("engine", "", title))["key"] for title in "abc"]
    assert [run["key"] for run in shelf.answer({})["runs"]] == keys[1:]
    assert shelf.answer({"key": keys[0]}) == {"parcel": None}
    shelf.max_runs = 1
    assert shelf.answer({})["dropped"] == 2


def test_a_run_over_the_limit_loses_its_steps_first():
    run = runs.translation()
    whole = SotViews().keep(run)
    assert whole["limit"] is None
    shelf = SotViews(max_embedded_bytes=len(whole["data"]) - 1)
    embedded = shelf.keep(run)
    assert len(embedded["data"]) <= embedded["limit"] == shelf.max_embedded_bytes
    assert len(unpack(embedded).steps) < len(run.steps)
    assert unpack(embedded).graphs == unpack(whole).graphs
    assert shelf.answer({"key": embedded["key"]})["parcel"]["data"] == whole["data"]


@pytest.mark.parametrize(
    ("make", "verdicts"),
    [(runs.translation, ["breaks", "recompiles"]), (runs.diagnosis, ["findings"])],
)
def test_verdicts_stay_whole_under_any_limit(make, verdicts):
    run = make()
    whole, cut = unpack(SotViews().keep(run)), unpack(SotViews(max_embedded_bytes=0).keep(run))
    for name in verdicts:
        assert getattr(cut, name) == getattr(whole, name) != ()


def test_a_cut_comparison_keeps_the_tensor_where_the_runs_part(tmp_path):
    cut = unpack(SotViews(max_embedded_bytes=0).keep(runs.comparison(tmp_path)))
    assert [pair.low.op for pair in cut.comparison] == ["exp"]
    assert cut.parts_at == 0


def test_a_cut_comparison_still_says_that_the_runs_agree(tmp_path):
    run = runs.comparison(tmp_path)
    run = replace(run, comparison=run.comparison[:2], parts_at=None)
    assert unpack(SotViews(max_embedded_bytes=0).keep(run)).notes == (
        "The two runs agree on 2 tensors.",
    )


def test_a_run_is_named_by_its_content():
    run, shelf = runs.diagnosis(), SotViews()
    assert shelf.keep(run)["key"] == shelf.keep(replace(run))["key"]
    assert shelf.keep(run)["key"] != shelf.keep(replace(run, title="other"))["key"]
