"""Wording and alignment that the kinds of report share."""

import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from sot_notebook.trace.location import Location

WIDTH = 100
MAX_ENTRIES = 8
"""How many entries of one kind are printed. The result object holds them all."""

_TAG_WIDTH = len("recompile  ")
_Item = TypeVar("_Item")


def times(count: int) -> str:
    return f"  ({count:,} times)" if count > 1 else ""


def headline(title: str, verdict: str, producer: str, environment: str) -> str:
    """The first line of a report, which also says what produced it."""
    source = environment if environment.startswith(producer) else f"{producer}, {environment}"
    return f"{title + ': ' if title else ''}{verdict}  [{source}]"


def place(location: Location | None, layer: str = "") -> str:
    """A location with its layer and source, like `In [3] line 6, Net.gate  if h.sum() > 0:`."""
    if location is None:
        return ", ".join(filter(None, ["line not observed", layer]))
    return f"{location}{', ' + layer if layer else ''}  {clipped(location.line)}".rstrip()


def clipped(text: str) -> str:
    return text if len(text) <= WIDTH else text[: WIDTH - 3] + "..."


def wrapped(text: str, indent: int) -> Iterator[str]:
    margin = " " * indent
    for paragraph in text.splitlines():
        lines = textwrap.wrap(
            paragraph, WIDTH - indent, break_long_words=False, break_on_hyphens=False
        )
        yield from (margin + line for line in lines)


def entry(tag: str, first: str, *details: str) -> Iterator[str]:
    """A tagged line, with sentences under it."""
    yield tag.ljust(_TAG_WIDTH) + first
    for detail in details:
        yield from wrapped(detail, _TAG_WIDTH)


def limited(
    items: Sequence[_Item], lines: Callable[[_Item], Iterable[str]], field: str
) -> Iterator[str]:
    """The lines of the first few items, and which `field` of the result has the rest."""
    for item in items[:MAX_ENTRIES]:
        yield from lines(item)
    if len(items) > MAX_ENTRIES:
        yield from entry("", f"... and {len(items) - MAX_ENTRIES:,} more in .{field}")


def footer(notes: Iterable[str], error: str | None = None) -> Iterator[str]:
    tagged = [("error", f"The run ended with {error}")] if error else []
    for tag, sentence in [*tagged, *(("note", note) for note in notes)]:
        first, *rest = list(wrapped(sentence, _TAG_WIDTH)) or [""]
        yield from entry(tag, first.lstrip())
        yield from rest


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Columns, the first aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *figures in rows:
        cells = (figure.rjust(width) for figure, width in zip(figures, widths[1:], strict=True))
        yield "  ".join(["", name.ljust(widths[0]), *cells])


def display_width(text: str) -> int:
    """How many columns of a terminal `text` takes."""
    return sum(
        2 if unicodedata.east_asian_width(letter) in "WF" else not unicodedata.combining(letter)
        for letter in text
    )


def printable(line: str) -> str:
    """Spell out control characters, so that the user's text cannot drive the terminal."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs") else letter
        for letter in line.replace("\t", " ")
    )
