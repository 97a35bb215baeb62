"""The README, the changelog and the pages under docs/, read into blocks, links and anchors."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*/*.md"))]

_MARK = re.compile(r"<!-- (needs|raises|file|from|not run): (.+?) -->", re.DOTALL)
_MARKDOWN = MarkdownIt().enable("table")


@dataclass
class Block:
    """A fenced block, with the marks in the HTML comments just above it."""

    line: int
    language: str
    text: str
    marks: dict[str, str]


def blocks(page):
    found, marks = [], {}
    for token in _parse(page):
        if token.type == "html_block":
            marks |= dict(_MARK.findall(token.content))
            continue
        if token.type in ("fence", "code_block"):
            found.append(Block(token.map[0] + 1, token.info.strip(), token.content, marks))
        marks = {}
    return found


def links(page):
    """The target of each link and image."""
    inline = (child for token in _parse(page) for child in token.children or ())
    return [target for token in inline if (target := token.attrGet("href") or token.attrGet("src"))]


def code_words(page):
    """Each word of the page's inline code."""
    inline = (child for token in _parse(page) for child in token.children or ())
    return [word for each in inline if each.type == "code_inline" for word in each.content.split()]


def anchors(page):
    """The fragments that GitHub gives the page's headings."""
    tokens = _parse(page)
    found = []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children).lower()
            found.append(re.sub(r"[^\w\- ]", "", words).replace(" ", "-"))
    return found


def _parse(page):
    return _MARKDOWN.parse(page.read_text(encoding="utf-8"))
