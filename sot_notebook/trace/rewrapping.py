"""Notices a loop that gives the same function to a compiler in each turn."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType

from sot_notebook.trace.advice.changes import Change, classify
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Lookup, Stop

_FEWEST_TURNS = 3


@dataclass(slots=True)
class _Site:
    """A line that calls `torch.compile` or `to_static` on one function."""

    location: Location
    compiler: str
    start: Location | None = None
    """Where the function starts, once the newest wrapper has been called."""
    turns: int = 0
    """How many of the wrappers were called."""
    compiles: int = 0
    reused: bool = False
    """Whether a wrapper was called twice, as each fold's model is in cross-validation."""


class Rewrapping:
    """Finds the lines that compile the same function again in each turn of a loop.

    Compares each line's wrappers with the cache lookups that follow them.
    """

    def __init__(self) -> None:
        self._sites: dict[tuple[Location, str, str], _Site] = {}
        self._newest: dict[tuple[str, str], _Site] = {}

    def wrapped(self, code: CodeType, location: Location, compiler: str) -> None:
        function = code.co_filename, code.co_name
        site = self._sites.setdefault((location, *function), _Site(location, compiler))
        site.start, self._newest[function] = None, site

    def looked_up(self, lookup: Lookup) -> None:
        site = self._newest.get((lookup.location.filename, lookup.location.function))
        if site is None:
            return
        if site.start is None:
            site.start, site.turns = lookup.location, site.turns + 1
            site.compiles += lookup.outcome != "hit" and _missed_for_being_new(lookup)
        elif lookup.location == site.start:
            site.reused = True

    def fallbacks(self) -> Iterator[Stop]:
        for name, site in self._in_loops():
            if site.compiles >= _FEWEST_TURNS:
                yield Stop(
                    "compiled-in-loop",
                    site.location,
                    f"{name} is compiled afresh each time this line runs, so no graph is reused.",
                    f"Call {site.compiler} once, before the loop.",
                    count=site.compiles,
                )

    def notes(self) -> Iterator[str]:
        for name, site in self._in_loops():
            if site.compiles < _FEWEST_TURNS:
                yield (
                    f"{site.location} calls {site.compiler} anew for each call of {name}. Once, "
                    "before the loop, is enough."
                )

    def _in_loops(self) -> Iterator[tuple[str, _Site]]:
        for (_, _, name), site in self._sites.items():
            if site.turns >= _FEWEST_TURNS and not site.reused:
                yield name, site


def _missed_for_being_new(lookup: Lookup) -> bool:
    """Whether the cache missed only because the function is a new object.

    A miss for a new shape would have happened with one wrapper too.
    """
    return all(
        any(classify(guard) is Change.IDENTITY for _, guard in attempt.failed)
        for attempt in lookup.attempts
    )
