"""The Timeline view, through the HTML export."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from sot_notebook.trace.backward import LayerTimeline, Timeline
from tests.contract.test_warnings import case

pytestmark = pytest.mark.browser

PIXEL = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"


@pytest.fixture(scope="module")
def outlier():
    return case("engine", "one_outlier_late_in_the_run").diagnose()._run


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_divergence_opens_at_its_step_and_the_keys_move_from_there(export, outlier, scheme):
    page = export(outlier)
    page.emulate_media(color_scheme=scheme)
    page.get_by_role("button", name="Timeline →").press("Enter")
    slider = page.get_by_role("slider")
    expect(slider).to_be_focused()
    expect(page.locator(".sot-readout")).to_contain_text("Step 27 (diverging): loss")
    assert page.locator(".sot-cursors i").bounding_box()["height"] > 150
    for key, step in ("ArrowRight", "28"), ("Home", "1"), ("PageDown", "4"), ("End", "30"):
        page.keyboard.press(key)
        expect(slider).to_have_attribute("aria-valuenow", step)
    for key, layer in ("ArrowUp", "model[0]"), ("ArrowDown", "model[2]"):
        page.keyboard.press(key)
        expect(page.locator(".sot-readout")).to_contain_text(f"Gradient norm of {layer}:")


def test_the_table_has_every_step_and_the_verdict(export, outlier):
    page = export(outlier, "Timeline")
    page.get_by_label("As a table").check()
    expect(page.get_by_role("row")).to_have_count(31)
    expect(page.get_by_role("row").nth(27)).to_contain_text("diverging")


def test_one_hot_cell_among_500_layers_shows_and_a_click_picks_it(export, outlier):
    steps = tuple(range(50, 100_001, 50))
    columns = steps[::20]
    layers = tuple(
        LayerTimeline(
            f"blocks[{n}]", tuple(1e6 if (n, at) == (250, 50_050) else 1.0 for at in columns)
        )
        for n in range(500)
    )
    ones = (1.0,) * len(steps)
    timeline = Timeline(steps, ones, ones, ones, layers, columns)
    page = export(replace(outlier, timeline=timeline, warnings=()), "Timeline")
    canvas = page.locator("canvas")
    page.wait_for_function(
        "document.querySelector('canvas')?.getContext('2d').getImageData(0, 0, 1, 1).data[3]"
    )
    hot, beside = (canvas.evaluate(PIXEL, [500, row]) for row in (250, 251))
    assert sum(hot) > sum(beside) + 300
    box = canvas.bounding_box()
    canvas.click(position={"x": box["width"] * 0.5, "y": 250.5})
    expect(page.locator(".sot-readout")).to_contain_text("blocks[250]: 1e+06")
