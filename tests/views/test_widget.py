import pytest
from traitlets import TraitError

from sot_notebook.widgets import RunWidget
from sot_notebook.widgets.text import render
from tests.views import runs


def test_its_text_is_the_runs():
    run = runs.diagnosis()
    assert repr(RunWidget(run)) == render(run)


@pytest.mark.parametrize(
    ("traits", "complaint"),
    [
        ({"view": "backward"}, "one of .*'steps'"),
        ({"step": -1}, "no step -1"),
        ({"step": 10**6}, "no step 1000000"),
        ({"graph": 99}, "no graph 99"),
        ({"node": 0}, "no node 0"),
    ],
)
def test_a_selection_outside_the_run_is_refused(traits, complaint):
    with pytest.raises(TraitError, match=complaint):
        RunWidget(runs.translation(), **traits)


def test_something_that_is_no_run_is_refused():
    with pytest.raises(TypeError, match="not str"):
        RunWidget("run.json")
