from types import SimpleNamespace

import ipywidgets
import pytest
from IPython.core.formatters import DisplayFormatter
from traitlets import TraitError

from sot_notebook.widgets import RunWidget, layouts
from sot_notebook.widgets.parcel import MIME_TYPE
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


def test_a_layouts_output_holds_its_runs_and_other_layouts_are_untouched():
    shell = SimpleNamespace(display_formatter=DisplayFormatter())
    output_of = shell.display_formatter.format
    plain = ipywidgets.VBox([ipywidgets.Label()])
    tabs = ipywidgets.Tab([RunWidget(runs.diagnosis()), plain])
    nested = ipywidgets.HBox([tabs, RunWidget(runs.translation())])
    before = output_of(plain), output_of(nested)

    layouts.save_runs_in_layouts(shell)
    data, metadata = output_of(nested)
    assert [parcel["kind"] for parcel in metadata[MIME_TYPE]] == ["Diagnosis", "Translation"]
    assert data.items() > before[1][0].items()
    assert output_of(plain) == before[0]

    layouts.stop_saving_runs_in_layouts(shell)
    assert output_of(nested) == before[1]


def test_something_that_is_no_run_is_refused():
    with pytest.raises(TypeError, match="not str"):
        RunWidget("run.json")
