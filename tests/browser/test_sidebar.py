import json

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser import cells

pytestmark = pytest.mark.browser


def listed(lab):
    return lab.sidebar.get_by_role("navigation", name="Runs").get_by_role("button")


@pytest.fixture(autouse=True)
def closed_afterwards(lab):
    yield
    lab.page.evaluate("jupyterapp.shell.collapseRight()")


def test_it_follows_the_notebook_through_loading_switching_and_restarting(lab):
    lab.create("first.ipynb")
    lab.command("sot-notebook:show-runs")
    expect(lab.sidebar).to_contain_text("First run %load_ext sot_notebook")
    lab.run(cells.SETUP)
    expect(lab.sidebar).not_to_contain_text("First run")

    lab.run(cells.CAUGHT)
    lab.run(cells.BACKWARD.replace("_debug", "_debug -q"))
    expect(listed(lab)).to_contain_text(["In the kernel · backward", "In [2] · sot"])
    expect(lab.sidebar.get_by_role("tabpanel")).to_contain_text("SqrtGradNode")
    listed(lab).last.click()
    expect(lab.sidebar.get_by_role("tabpanel")).to_contain_text("KeyError('k')")

    lab.open_without_kernel(nbformat.v4.new_notebook(), "second.ipynb")
    expect(lab.sidebar).to_contain_text("second.ipynb")
    expect(listed(lab)).to_have_count(0)
    lab.open("first.ipynb")
    expect(listed(lab)).to_have_count(2)

    lab.run("%config SotViews.max_runs = 1")
    expect(lab.sidebar).to_contain_text("The kernel keeps 1 run")

    lab.restart_kernel()
    expect(listed(lab)).to_contain_text(["In [2] · sot"])
    expect(listed(lab)).to_have_count(1)
    lab.run(cells.SETUP)
    lab.run(cells.BACKWARD)
    expect(listed(lab)).to_contain_text(["In [2] · backward", "In [2] · sot"])


def test_a_line_is_revealed_in_its_cell_until_it_is_edited(lab):
    lab.create("reveal.ipynb")
    lab.run(cells.SETUP)
    lab.run(cells.BACKWARD)
    lab.command("sot-notebook:show-cell-run")
    lab.run("'another cell'")
    link = lab.sidebar.get_by_role("button", name="In [2] line 3")
    link.click()
    lab.page.wait_for_function("getSelection().toString() === 'return paddle.sqrt(squared)'")
    assert lab.on_panel("content.activeCellIndex") == 1

    lab.page.keyboard.type("pass")
    link.click()
    expect(lab.page.get_by_text("In [2] line 3 has been edited")).to_be_visible()


def test_a_magic_is_toggled_under_other_cell_magics(lab):
    lab.open_without_kernel(nbformat.v4.new_notebook(), "toggle.ipynb")
    source = "content.activeCell.model.sharedModel.source"
    for above in ("", "%%time\n"):
        lab.on_panel(f"{source} = {above + 'y = 1'!r}")
        for expected in (f"{above}%%backward_debug\ny = 1", f"{above}y = 1"):
            lab.command("sot-notebook:toggle-backward_debug")
            assert lab.on_panel(source) == expected


def test_equal_runs_stay_apart_the_newest_comes_first_and_a_rename_shows(lab):
    lab.create("order.ipynb")
    lab.run(cells.SETUP + "import sot_notebook")
    for _ in range(2):
        lab.run("with sot_notebook.record() as trace:\n    pass\ntrace")
    lab.command("sot-notebook:show-runs")
    expect(listed(lab)).to_contain_text(["In [3] · sot", "In [2] · sot"])

    # A later kernel's output has a lower count, and after one more restart no kernel has it.
    lab.page.evaluate("jupyterapp.shell.collapseRight()")
    lab.run("'Any request of the sidebar is answered before this.'")
    lab.restart_kernel()
    lab.run(cells.SETUP)
    lab.run(cells.BACKWARD)
    lab.restart_kernel()
    lab.command("sot-notebook:show-runs")
    expect(listed(lab)).to_contain_text(["In [2] · backward", "In [3] · sot", "In [2] · sot"])
    expect(lab.sidebar.get_by_role("tabpanel")).to_contain_text("SqrtGradNode")

    lab.on_panel("context.rename('renamed.ipynb')")
    expect(lab.sidebar).to_contain_text("renamed.ipynb")


def test_a_long_cell_is_shown_while_it_runs(lab, tmp_path):
    lab.create("live.ipynb")
    lab.run(cells.SETUP)
    lab.run("%backward_debug --watch")
    lab.command("sot-notebook:show-runs")
    source = f"""
import os, time
w = paddle.to_tensor([1.0], stop_gradient=False)
while not os.path.exists({str(tmp_path / "end")!r}):
    (w * float(not os.path.exists({str(tmp_path / "spoil")!r}))).log().backward()
    time.sleep(0.02)
"""
    lab.command("notebook:insert-cell-below")
    lab.on_panel(f"content.activeCell.model.sharedModel.setSource({json.dumps(source)})")
    lab.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
    expect(listed(lab)).to_contain_text(["Running · backward"], timeout=60_000)
    (tmp_path / "spoil").touch()
    expect(lab.sidebar).to_contain_text("made -Inf from finite values")
    (tmp_path / "end").touch()
    expect(listed(lab)).to_contain_text(["In [3] · backward"])
    expect(listed(lab)).to_have_count(1)
