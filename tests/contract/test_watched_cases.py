"""A notebook's models come one after another. None may change the verdict on another."""

from sot_notebook.observing.observation import Diagnosing
from sot_notebook.observing.watch import Watch
from tests.autograd.cells import Cell
from tests.contract import test_cases, test_warnings


def whole_run_cases():
    """Those whose checks keep state from cell to cell, which is the same on every producer."""
    for path in sorted(test_cases.FOLDER.glob("engine/*.py")):
        if (source := path.read_text()).startswith("# expect: nograd"):
            yield path.stem, source
    for name, (_, source) in test_warnings.CASES.items():
        yield name, test_warnings.PRELUDE + source


def verdicts(*runs):
    return [(it.kind, it.origin.lineno) for run in runs for it in (*run.findings, *run.warnings)]


def test_each_case_gets_its_own_verdicts_in_one_watch_and_again_when_it_is_rerun():
    cases = [*whole_run_cases()]
    alone = {name: verdicts(Cell("engine", source).diagnose()) for name, source in cases}
    watch = Watch("engine", Diagnosing())
    try:
        for name, source in [*cases, *reversed(cases)]:
            watch.cell_started()
            error = Cell("engine", source).run().error
            assert verdicts(*watch.news(name, error)) == alone[name], name
    finally:
        watch.close()
