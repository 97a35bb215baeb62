"""Outputs and widgets in a live notebook."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser import cells

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module", autouse=True)
def notebook(modules_lab):
    modules_lab.create("cells.ipynb")
    modules_lab.run(cells.SETUP)


def test_stepping_by_button_and_by_key(lab):
    cell = lab.run(cells.CAUGHT)
    cell.get_by_role("tab", name="Steps").click()
    position = cell.locator("output")
    cell.get_by_role("button", name="Forward").click()
    expect(position).to_contain_text("2 of")
    # To the notebook, x cuts the cell, Enter edits it and ArrowDown leaves it.
    for key in ("x", "Enter", "ArrowRight", "ArrowLeft"):
        lab.page.keyboard.press(key)
    expect(position).to_contain_text("3 of")
    source = cell.get_by_role("region", name="Source").locator("[aria-current=true]")
    expect(source).to_contain_text("y = x + 1")
    lab.page.keyboard.press("ArrowDown")
    expect(source).to_contain_text("try:")


def test_the_exception_stack_fills_and_empties(lab):
    cell = lab.run(cells.CAUGHT)
    cell.locator(".sot-verdict", has_text="KeyError('k')").get_by_role(
        "button", name="Step"
    ).click()
    stack = cell.get_by_role("region", name="ExceptionStack")
    expect(stack).to_contain_text("No exception")
    expect(stack).to_contain_text("An exception here goes to line 5")
    seen = []
    while not seen or seen[-1]:
        before = cell.locator("output").inner_text()
        lab.page.keyboard.press("ArrowRight")
        expect(cell.locator("output")).not_to_have_text(before)
        seen.append("".join(stack.get_by_role("listitem").all_inner_texts()))
    assert list(dict.fromkeys(seen)) == ["in flight KeyError('k')", "handled KeyError('k')", ""]


def test_a_recompile_opens_its_failed_guard(lab):
    cell = lab.run(cells.RECOMPILED)
    cell.get_by_text("recompile", exact=True).click()
    failed = cell.locator("[data-answer=failed]")
    expect(failed).to_contain_text("mode: expected 'train', actual 'eval'")
    expect(failed).to_contain_text("line 6")


def test_a_grad_node_opens_its_forward_stack(lab):
    cell = lab.run(cells.BACKWARD)
    cell.get_by_role("tab", name="Backward").click()
    details = cell.get_by_role("region", name="Node", exact=True)
    cell.get_by_role("button", name="MultiplyGradNode").click()
    expect(details.locator("mark, code", has_text="w * w").first).to_be_visible()
    expect(details).not_to_contain_text("paddle.sqrt")
    cell.locator(".sot-vertex.sot-bad").click()
    expect(details.locator(".sot-frame")).to_contain_text(
        ["distances(w * w).sum().backward()", "return paddle.sqrt(squared)"]
    )


def test_python_drives_and_observes_a_widget_in_a_layout(lab):
    lab.run(cells.CAUGHT)
    cell = lab.run("""
import ipywidgets
widget, label = trace.widget(view="steps"), ipywidgets.Label()
widget.observe(lambda change: setattr(label, "value", f"Python saw {change.new}"), "step")
ipywidgets.VBox([widget, label])
""")
    lab.run("widget.step = 12")
    expect(cell.locator("output")).to_contain_text("13 of")
    cell.get_by_role("button", name="Back").click()
    expect(cell).to_contain_text("Python saw 11")


def test_a_run_over_the_limit_is_fetched_from_the_kernel(lab):
    lab.run("%config SotViews.max_embedded_bytes = 0")
    outputs = [
        lab.run(cells.CAUGHT),
        lab.run("import ipywidgets\nipywidgets.VBox([trace.widget()])"),
    ]
    lab.run("%config SotViews.max_embedded_bytes = 1_000_000")
    for cell in outputs:
        cell.get_by_role("tab", name="Steps").click()
        expect(cell.get_by_role("region", name="Source")).to_contain_text("y = x + 1")


def selected_line(lab):
    """The active cell's index and its selected line's number, once a link has moved there."""
    lab.page.wait_for_function("getSelection().toString().includes('KeyError')")
    line = lab.on_panel("content.activeCell.editor.getSelection().start.line")
    return lab.on_panel("content.activeCellIndex"), line + 1


def test_a_link_follows_its_own_cell_and_line_through_edits(lab):
    source = "%%sot\n" + 'try:\n    raise KeyError("k")\nexcept KeyError:\n    pass\n' * 2
    cell = lab.run(source)
    index = lab.on_panel("content.activeCellIndex")
    lab.run(source + "y = 1")
    edited = source.replace("try:", "# A comment.\n" * 4 + "try:", 1)
    lab.on_panel(f"content.widgets[{index}].model.sharedModel.source = {edited!r}")
    lab.on_panel(f"content.widgets[{index}].model.executionCount = null")
    cell.get_by_role("button", name="line 7").click()
    assert selected_line(lab) == (index, 11)


def test_a_widget_in_a_row_is_wide_and_has_links_also_in_messages(lab):
    lab.run(cells.CAUGHT)
    index = lab.on_panel("content.activeCellIndex")
    cell = lab.run("""
import dataclasses, ipywidgets, sot_notebook
note = f"Look at {trace.exceptions[0].caught}."
widget = sot_notebook.Trace(dataclasses.replace(trace._run, notes=(note,))).widget()
ipywidgets.HBox([ipywidgets.VBox([widget]), ipywidgets.Label("beside it")])
""")
    expect(cell.get_by_text("beside it", exact=True)).to_be_visible()
    view = cell.locator(".sot-widget .sot")
    assert 400 < view.bounding_box()["width"] < cell.bounding_box()["width"]
    expect(view.locator(".sot-verdict", has_text="Look at").get_by_role("button")).to_have_text(
        re.compile("line 5")
    )
    view.get_by_role("button", name="line 4").click()
    assert selected_line(lab) == (index, 4)


def test_a_break_keeps_its_step_when_the_cell_runs_again(lab):
    source = "%%sot\nif x.sum() > 0:\n    y = x + 1"
    lab.run(source)
    cell = lab.run(source)
    cell.locator(".sot-verdict", has_text="Branches").get_by_role("button", name="Step").click()
    expect(cell.locator(".sot-instruction")).to_contain_text("from the run that filled it")
    expect(cell.get_by_role("region", name="Source")).to_contain_text("if x.sum() > 0:")


def test_an_html_file_in_jupyterlab_says_how_to_see_it(lab):
    lab.run(cells.CAUGHT)
    lab.run("trace.to_html('run.html')")
    lab.open("run.html")
    expect(lab.page.frame_locator(".jp-HTMLViewer iframe").locator("body")).to_contain_text(
        "Trust HTML", use_inner_text=True
    )
    lab.on_panel("dispose()")
    # Chromium reports each script that the sandbox keeps from running.
    lab.problems[:] = [each for each in lab.problems if "Blocked script execution" not in each]
