"""Outputs and widgets in a live notebook."""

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
