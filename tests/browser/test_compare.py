"""The Compare view and a fingerprint's own, through the HTML export."""

import pytest
from playwright.sync_api import expect

from tests.browser.test_page import MARKUP, pane, with_markup
from tests.comparison.kit import fingerprinted, quietly_compare

pytestmark = pytest.mark.browser


def train(kit, is_rewritten):
    def old(x):
        return kit.F.softmax(x, -1)

    def new(x):
        return kit.F.softmax(x, 0)

    kit.train(kit.net(new if is_rewritten else old))


@pytest.fixture(scope="module")
def runs():
    return [fingerprinted(train, "engine", it) for it in (False, True)]


def test_the_view_opens_on_both_lines_and_a_click_picks_another_pair(export, runs):
    page = export(quietly_compare(*runs)._run)
    expect(page.locator(".sot-verdict")).to_contain_text("softmax differs by")
    page.get_by_role("button", name="Compare").click()
    before, after = (pane(page, it).locator("[aria-current=true]") for it in ("before", "after"))
    expect(before).to_contain_text("softmax(x, -1)")
    expect(after).to_contain_text("softmax(x, 0)")

    chart, status = page.get_by_role("slider"), page.get_by_role("status")
    jump, picked = (page.locator(it).bounding_box() for it in (".sot-jump", ".sot-picked"))
    assert picked["x"] < jump["x"] < picked["x"] + picked["width"]
    page.keyboard.press("ArrowLeft")
    expect(status).to_contain_text("Net.first: add is the same.")
    chart.click(position={"x": chart.bounding_box()["width"] - 2, "y": 50})
    expect(status).to_contain_text("Step 2, update")
    expect(after).to_contain_text("optimizer.step()")
    page.get_by_role("button", name="Back to where they part").click()
    expect(status).to_contain_text("runs part")


def test_a_fingerprint_can_be_searched(export, runs):
    page = export(runs[0]._run, "Tensors")
    page.get_by_role("searchbox").fill("GRADIENT softmax")
    expect(page.locator(".sot-tensor")).to_have_count(2)


def test_markup_stays_text_and_the_views_fit_a_sidebar(export, runs):
    for run, tabs in ((quietly_compare(*runs), ["Summary", "Compare"]), (runs[0], ["Tensors"])):
        for tab in tabs:
            page = export(with_markup(run._run), tab)
            page.set_viewport_size({"width": 300, "height": 800})
            expect(page.get_by_role("tabpanel")).to_contain_text(MARKUP)
            assert page.locator("img").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 300
