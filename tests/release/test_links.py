from urllib.parse import unquote, urlsplit

import pytest

from tests.release.pages import PAGES, ROOT, anchors, links


def leads_somewhere(page, link):
    parts = urlsplit(link)
    target = page.parent / unquote(parts.path) if parts.path else page
    return target.exists() and (not parts.fragment or parts.fragment in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_into_the_project_lead_somewhere(page):
    inward = [link for link in links(page) if not urlsplit(link).scheme]
    assert [link for link in inward if not leads_somewhere(page, link)] == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("## The `amp.debugging` API\n[a](#the-ampdebugging-api) [b](#api) ![c](c.png)")
    assert [leads_somewhere(page, link) for link in links(page)] == [True, False, False]


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    listed = {ROOT / urlsplit(link).path for link in links(readme)}
    assert [page.name for page in pages if page not in listed] == []
