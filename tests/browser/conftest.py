"""One browser and one server for the whole folder. Any console error or outside request fails."""

import os

import pytest

if os.environ.get("SOT_NOTEBOOK_REQUIRE_ALL") != "1":
    pytest.importorskip("playwright")
    pytest.importorskip("jupyterlab")

from sot_notebook.widgets.html import to_html
from tests.browser.lab import Watched, chromium, jupyterlab


# Not for the session: while Playwright is open, no other test can start an event loop.
@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def running_lab(browser, tmp_path_factory):
    with jupyterlab(browser, tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def modules_lab(running_lab):
    yield running_lab
    running_lab.close_notebooks()


@pytest.fixture
def lab(modules_lab):
    yield modules_lab
    problems, modules_lab.problems[:] = modules_lab.problems[:], []
    assert problems == []


@pytest.fixture
def export(browser, tmp_path):
    """Opens a run's HTML export, offline."""
    path = tmp_path / "run.html"
    watched = Watched(browser, path.as_uri(), offline=True)

    def export(run, tab=None):
        to_html(run, path)
        watched.page.goto(path.as_uri())
        if tab:
            watched.page.get_by_role("tab", name=tab).click()
        return watched.page

    yield export
    watched.page.close()
    assert watched.problems == []
