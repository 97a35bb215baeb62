"""A notebook's models come one after another. None may change the verdict on another."""

import pytest

from sot_notebook.observing.observation import Diagnosing
from sot_notebook.observing.watch import Watch
from tests.autograd.cells import Cell
from tests.contract import test_cases, test_warnings


def sources(producer):
    paths = [it.values[1] for it in test_cases.cases() if it.values[0] == producer]
    yield from ((f"{path.parent.name}/{path.stem}", path.read_text()) for path in paths)
    yield from ((name, test_warnings.PRELUDE + it) for name, (_, it) in test_warnings.CASES.items())


def verdicts(*runs):
    return [(it.kind, it.origin.lineno) for run in runs for it in (*run.findings, *run.warnings)]


@pytest.mark.parametrize("producer", ["engine", pytest.param("torch", marks=pytest.mark.torch)])
def test_each_case_gets_its_own_verdicts_in_one_watch_and_again_when_it_is_rerun(producer):
    cases = [*sources(producer)]
    alone = {name: verdicts(Cell(producer, source).diagnose()) for name, source in cases}
    watch = Watch(producer, Diagnosing())
    try:
        for name, source in [*cases, *reversed(cases)]:
            watch.cell_started()
            error = Cell(producer, source).run().error
            assert verdicts(*watch.news(name, error)) == alone[name], name
    finally:
        watch.close()
