"""A notebook that is opened again."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.browser import cells

pytestmark = pytest.mark.browser


def assert_shows_what_was_saved(lab):
    for cell in (lab.cell(1), lab.cell(2)):
        cell.scroll_into_view_if_needed()
        cell.get_by_role("tab", name="Steps").click()
        cell.get_by_role("button", name="Forward").click()
        expect(cell.locator("output")).to_contain_text("2 of")
    lab.cell(4).scroll_into_view_if_needed()
    expect(lab.cell(4)).to_contain_text("SqrtGradNode turned")
    expect(lab.cell(4)).to_contain_text("The kernel no longer has the rest")
    expect(lab.page.get_by_text("model not found")).to_have_count(0)


def test_runs_outlive_the_page_and_the_kernel(lab):
    lab.create("saved.ipynb")
    lab.run(cells.SETUP)
    lab.run(cells.CAUGHT)
    lab.run("widget = trace.widget(view='steps', step=5)\nwidget")
    lab.run("%config SotViews.max_embedded_bytes = 0")
    lab.run(cells.BACKWARD)

    lab.reload()
    lab.cell(2).scroll_into_view_if_needed()
    expect(lab.cell(2).locator("output")).to_contain_text("6 of")

    lab.restart_kernel()
    lab.reload()
    assert_shows_what_was_saved(lab)

    shutil.copy(lab.folder / "saved.ipynb", lab.folder / "copy.ipynb")
    lab.open("copy.ipynb", kernelPreference={"shouldStart": False, "shouldReuse": False})
    assert_shows_what_was_saved(lab)
    assert lab.on_panel("sessionContext.hasNoKernel")
    # ipywidgets' own extension throws this when a notebook opens without a kernel.
    lab.problems[:] = [problem for problem in lab.problems if not is_from_ipywidgets(problem)]


def is_from_ipywidgets(problem):
    message, *frames = problem.splitlines()
    in_manager = frames and all("/jupyterlab-manager/" in frame for frame in frames)
    return in_manager and message.endswith("of null (reading 'kernel')")
