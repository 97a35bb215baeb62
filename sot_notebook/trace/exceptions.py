"""Follows each exception through a run's steps, from its raise to the clause that takes it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import user_line
from sot_notebook.trace.translation import Raised, Step


@dataclass(slots=True)
class _Flight:
    text: str
    origin: Step
    taker: Step | None = None
    depth: int | None = None
    """That of the frame whose handler it entered last; None until it has entered one."""


class ExceptionFollower:
    """Finds where each exception of a run is raised and caught, and counts alike ones.

    Sees every step, also those that the step limit drops, and counts alike exceptions.
    """

    def __init__(self) -> None:
        self._flights: dict[str, _Flight] = {}
        """By the text that the steps show for each."""
        self._shown: dict[Hashable, Raised] = {}
        self._folded: dict[Hashable, Raised] = {}

    def add(self, step: Step) -> bool:
        """Take the next step, and say whether it changed the state of any exception."""
        changed = bool(self._flights) and self._advance(step)
        for event in step.events:
            if event.kind == "raise":
                self._raise(event.text, step)
                changed = True
        return changed

    def fold(self, text: str, origin: Step, call: Step) -> None:
        """Count an exception that no step shows, because a builtin such as `hasattr` caught it."""
        _count(self._folded, _Flight(text, origin, call))

    def finish(self) -> tuple[tuple[Raised, ...], tuple[Raised, ...]]:
        """The exceptions to show, and those that the user's code neither raised nor handled."""
        for text in list(self._flights):
            self._land(text)
        shown, folded = (
            tuple(sorted(found.values(), key=lambda raised: raised.step))
            for found in (self._shown, self._folded)
        )
        return shown, folded

    def _raise(self, text: str, step: Step) -> None:
        if known := self._flights.get(text):
            self._flights[text] = _Flight(known.text, known.origin)
        elif step.opname != "RERAISE":
            self._flights[text] = _Flight(text, _raiser(step))

    def _advance(self, step: Step) -> bool:
        held, changed = [entry.text for entry in step.exceptions or ()], False
        for text, flight in list(self._flights.items()):
            if flight.depth is None and _is_renamed(step, self._flights):
                text, changed = self._rename(text, held[-1]), True
            if text not in held:
                self._land(text)
                changed = True
            elif flight.depth is None:
                flight.depth, changed = step.depth, True
            if flight.taker is None and step.depth == flight.depth and _takes(step, text):
                flight.taker, changed = step, True
        return changed

    def _rename(self, old: str, new: str) -> str:
        self._flights[new] = self._flights.pop(old)
        return new

    def _land(self, text: str) -> None:
        flight = self._flights.pop(text)
        taker = flight.taker
        is_internal = flight.origin.location.library and taker and taker.location.library
        _count(self._folded if is_internal else self._shown, flight)


def _count(found: dict[Hashable, Raised], flight: _Flight) -> None:
    """One entry for each type of exception, line that raised it and clause that caught it."""
    location, caught = _line(flight.origin), _line(flight.taker) if flight.taker else None
    key = flight.text.partition("(")[0], location, caught
    if first := found.get(key):
        found[key] = replace(first, count=first.count + 1)
    else:
        found[key] = Raised(flight.text, location, caught, flight.origin.number)


def _line(step: Step) -> Location:
    return user_line((*step.callers, step.location)) or step.location


def _raiser(step: Step) -> Step:
    """The step at whose line an exception is said to be raised.

    When a generator returns, it is the caller's `next` that raises StopIteration.
    """
    if step.opname.startswith("RETURN_") and step.callers:
        return replace(step, location=step.callers[-1], callers=step.callers[:-1])
    return step


def _is_renamed(step: Step, flights: dict[str, _Flight]) -> bool:
    """Whether the exception in flight has another text than when it was raised.

    A handler that runs from the cache shows the exception that it was recorded with.
    """
    newest = step.exceptions[-1] if step.exceptions else None
    return newest is not None and newest.state == "in flight" and newest.text not in flights


def _takes(step: Step, text: str) -> bool:
    """Whether this step ends the exception.

    A matching `except` or a `with` that swallows takes the exception off the value stack.

    A `finally` block and a clause that does not match leave it there.
    """
    pops = step.opname == "POP_TOP" or step.opname.startswith("STORE_")
    return pops and not step.cleanup and any(top.text == text for top in (step.stack or ())[-1:])
