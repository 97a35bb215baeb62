import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.release.pages import PAGES, ROOT, anchors, code_words, links

SOURCE_PATH = re.compile(r"(tests|labextension|sot_notebook|\.ci)/[\w./-]+|[\w./-]+(\.py|\.tsx?|/)")
MODULE = re.compile(r"(benchmarks|scripts)\.\w+")
READERS_OWN = {"train.py"}


def missing_sources(page):
    """The named files, folders and runnable modules that neither the root nor the package has."""
    missing = []
    for word in code_words(page):
        if MODULE.fullmatch(word):
            places = [ROOT / (word.replace(".", "/") + end) for end in (".py", "/__main__.py")]
        elif SOURCE_PATH.fullmatch(word) and word not in READERS_OWN:
            places = [ROOT / word, ROOT / "sot_notebook" / word]
        else:
            continue
        if not any(place.exists() for place in places):
            missing.append(word)
    return missing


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_path_exists(page):
    assert missing_sources(page) == []


def test_a_missing_source_path_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "`trace/log.py` `trace/gone.py` `gone/` `pytest tests/release tests/gone` "
        "`python -m scripts.demo` `python -m scripts.gone` `x / y`"
    )
    assert missing_sources(page) == ["trace/gone.py", "gone/", "tests/gone", "scripts.gone"]


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    listed = {ROOT / urlsplit(link).path for link in links(readme)}
    assert [page.name for page in pages if page not in listed] == []
