"""What a real kernel stores in a notebook."""

import json

import pytest

from sot_notebook.widgets.parcel import MIME_TYPE
from tests.views.unpacking import unpack

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
TRACED = "%%sot\ny = paddle.ones([2]) * 2\nif y.sum() > 0:\n    y = y + 1"
CELLS = [
    "%load_ext sot_notebook\nimport sot_notebook.engine as paddle",
    TRACED,
    "import sys; print('anywidget' in sys.modules)",
    "__vsc_ipynb_file__ = 'run.ipynb'",
    TRACED,
]


def execute(cells):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    return nbclient.NotebookClient(notebook, kernel_name="python3").execute()


@pytest.fixture(scope="module")
def notebook():
    return execute(CELLS)


def test_an_output_holds_the_text_and_the_run_but_no_script(notebook):
    [output] = notebook.cells[1].outputs
    assert set(output.data) == {"text/plain", MIME_TYPE}
    assert "if y.sum() > 0:" in output.data["text/plain"]
    assert unpack(output.metadata[MIME_TYPE]).breaks[0].location.filename == "In [2]"
    assert len(json.dumps(output)) < 10_000
    assert notebook.cells[2].outputs[0].text == "False\n"


def test_another_kernel_stores_the_same_run_but_for_its_times(notebook):
    [first], [second] = notebook.cells[1].outputs, execute(CELLS[:2]).cells[1].outputs
    assert first.data == second.data
    assert unpack(first.metadata[MIME_TYPE]) == unpack(second.metadata[MIME_TYPE])


def test_vs_code_gets_a_widget(notebook):
    [output] = notebook.cells[4].outputs
    assert set(output.data) == {"text/plain", MIME_TYPE, WIDGET_TYPE}


def test_nbconvert_shows_the_summary(notebook):
    nbconvert = pytest.importorskip("nbconvert")
    first = nbformat.v4.new_notebook(cells=notebook.cells[:2])
    page, _ = nbconvert.HTMLExporter(template_name="basic").from_notebook_node(first)
    assert "In [2] line 3  if y.sum() &gt; 0:" in page
