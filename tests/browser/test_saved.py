"""A notebook that is opened again: by this version, or after a release saved it."""

import base64
import copy
import json
import zlib

import nbformat
import pytest
from playwright.sync_api import expect

import sot_notebook
from sot_notebook.trace.format import schema
from sot_notebook.trace.format.encoding import VERSION, encode
from sot_notebook.widgets.parcel import MIME_TYPE, mime_bundle, pack
from tests.browser import cells
from tests.browser.lab import Watched
from tests.fixtures.releases import RELEASES, documents_in_cells, expanded
from tests.views import runs

pytestmark = pytest.mark.browser

LAYOUT = "import ipywidgets\nipywidgets.VBox([ipywidgets.Label('beside'), trace.widget()])"


def test_runs_outlive_the_page_and_the_kernel(lab):
    lab.create("saved.ipynb")
    lab.run(cells.SETUP)
    lab.run(cells.CAUGHT)
    lab.run("widget = trace.widget(view='steps', step=5)\nwidget")
    lab.run(LAYOUT)
    lab.run("%config SotViews.max_embedded_bytes = 0")
    lab.run(cells.BACKWARD)

    lab.reload()
    expect(lab.outputs(2).locator("output")).to_contain_text("6 of")
    expect(lab.outputs(3)).to_contain_text("beside")

    lab.restart_kernel()
    lab.reopen()
    for index in (1, 2, 3):
        outputs = lab.outputs(index)
        outputs.get_by_role("tab", name="Steps").click()
        outputs.get_by_role("button", name="Forward").click()
        expect(outputs.locator("output")).to_contain_text("2 of")
    expect(lab.outputs(5)).to_contain_text("SqrtGradNode turned")
    expect(lab.outputs(5)).to_contain_text("The kernel no longer has the rest")


def texts_by_tab(document):
    """For each tab that the stored run must have, some of the run's text that it must show."""
    run = expanded(document)
    if document["kind"] == "Translation":
        [*_, failed] = run["recompiles"][0]["failed"]
        return {
            "Summary": [run["breaks"][0]["reason"], run["exceptions"][0]["text"]],
            "Steps": [f"1 of {len(run['steps']):,}", run["steps"][0]["location"]["line"]],
            "Guards": [failed["expression"], failed["actual"]],
            "Graph": [op["name"] for op in run["graphs"][0]["ops"]],
        }
    if document["kind"] == "Diagnosis":
        [first, *_] = run["passes"]
        tabs = {
            "Summary": [it["message"] for it in [*run["findings"], *run.get("warnings", ())]],
            "Backward": [node["name"] for node in first["nodes"]],
            "Gradients": [parameter["name"] for parameter in first["parameters"]],
        }
        if timeline := run.get("timeline"):
            tabs["Timeline"] = [layer["name"] for layer in timeline["layers"]]
        return tabs
    if document["kind"] == "FingerprintRecord":
        lines = {line["line"] for entry in run["entries"] for line in entry["stack"][-1:]}
        return {"Tensors": [*lines, *(entry["summary"]["checksum"] for entry in run["entries"])]}
    if document["kind"] == "ComparisonRecord":
        first = run["first"]
        return {"Summary": [run["message"]], "Compare": [first["op"], first["origin"]["line"]]}
    tabs = {
        "Operators": [count["op"] for count in run["operators"]],
        "Checker": [hit["op"] for hit in run["hits"]],
        "Comparison": [pair["verdict"] for pair in run["comparison"] if pair["verdict"]],
    }
    return {tab: texts for tab, texts in tabs.items() if texts}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_notebook_opens_whole_with_no_kernel(lab, release):
    lab.open_without_kernel(nbformat.read(release / "notebook.ipynb", 4), f"{release.name}.ipynb")
    for index, documents in enumerate(documents_in_cells(release)):
        views = lab.outputs(index).locator("section.sot")
        expect(views).to_have_count(len(documents))
        for view, document in zip(views.all(), documents, strict=True):
            for tab, texts in texts_by_tab(document).items():
                view.get_by_role("tab", name=tab).click()
                for text in texts:
                    expect(view.get_by_role("tabpanel", name=tab)).to_contain_text(text)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_tab_of_a_releases_files_and_jobs_opens_as_a_page(browser, release, tmp_path):
    path = tmp_path / "run.html"
    watched = Watched(browser, path.as_uri(), offline=True)
    page = watched.page
    for saved in [*release.glob("*.json"), *release.glob("*job")]:
        sot_notebook.load(saved).to_html(path)
        page.goto(path.as_uri())
        expect(page.get_by_role("tabpanel").first).to_be_visible()
        expect(page.get_by_text("Opening…")).to_have_count(0)
        for tab in page.get_by_role("tab").all():
            tab.click()
            expect(tab).to_have_attribute("aria-selected", "true")
        expect(page.get_by_role("alert"), saved.name).to_have_count(0)
    page.close()
    assert watched.problems == []


def cell_holding(run, document):
    packed = base64.b64encode(zlib.compress(json.dumps(document).encode())).decode()
    data, metadata = mime_bundle({**pack(run), "data": packed}, {"text/plain": "the text form"})
    output = nbformat.v4.new_output("display_data", data, metadata=metadata)
    return nbformat.v4.new_code_cell(outputs=[output])


def test_outputs_that_are_older_newer_damaged_or_stripped(lab):
    run = runs.diagnosis()
    document = json.loads(encode(run))
    older = copy.deepcopy(document)
    finding = older["tables"]["Finding"]
    defaults = schema.shape_of(type(run.findings[0])).defaults
    kept = [index for index, name in enumerate(finding["names"]) if name not in defaults]
    for row in (finding["names"], finding["types"], *finding["rows"]):
        row[:] = [row[index] for index in kept]
    newer = {**document, "version": VERSION + 1}
    found = [cell_holding(run, each) for each in (older, newer, document, document)]
    found[2].outputs[0].metadata[MIME_TYPE]["data"] = pack(run)["data"][:100]
    found[3].outputs[0].metadata = {}

    lab.open_without_kernel(nbformat.v4.new_notebook(cells=found), "odd.ipynb")
    expect(lab.outputs(0).get_by_role("tabpanel")).to_contain_text(run.findings[0].message)
    expect(lab.outputs(1).get_by_role("alert")).to_contain_text("Upgrade sot_notebook")
    expect(lab.outputs(2).get_by_role("alert")).to_contain_text("cut short or damaged")
    for index in (1, 2, 3):
        expect(lab.outputs(index)).to_contain_text("the text form")
