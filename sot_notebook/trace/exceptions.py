"""Follows each exception through the recorded steps, from its raise to the clause that takes it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sot_notebook.trace.stacks import user_line
from sot_notebook.trace.translation import ExceptionEntry, Raised, Step, Value


@dataclass(slots=True)
class _Flight:
    text: str
    origin: Step
    taker: Step | None = None
    depth: int | None = None
    """That of the frame whose handler it entered last."""


def follow(steps: Sequence[Step]) -> tuple[Raised, ...]:
    """One entry for each type of exception, line that raised it and clause that caught it."""
    found: dict[object, Raised] = {}
    for flight in sorted(_flights(steps), key=lambda flight: flight.origin.number):
        origin, taker = flight.origin, flight.taker
        location = user_line((*origin.callers, origin.location))
        is_internal = origin.location.library and (taker is None or taker.location.library)
        if location is None or is_internal:
            continue
        caught = user_line((*taker.callers, taker.location)) if taker else None
        key = flight.text.partition("(")[0], location, caught
        found.setdefault(key, Raised(flight.text, location, caught, origin.number))
    return tuple(found.values())


def _flights(steps: Sequence[Step]) -> Iterator[_Flight]:
    flights: dict[str, _Flight] = {}
    following = 0
    for step in steps:
        for flight in list(flights.values()):
            # Past dropped steps, a handler may be that of another exception with the same text.
            if step.number != following or _is_over(flight, step):
                yield flights.pop(flight.text)
            else:
                _advance(flight, step)
        following = step.number + 1
        for text in (event.text for event in step.events if event.kind == "raise"):
            if text in flights:
                flights[text] = _Flight(text, flights[text].origin)
            elif step.opname != "RERAISE":
                flights[text] = _Flight(text, _raiser(step))
    yield from flights.values()


def _raiser(step: Step) -> Step:
    """When a generator returns, it is the caller's `next` that raises StopIteration."""
    if step.opname.startswith("RETURN_") and step.callers:
        return replace(step, location=step.callers[-1], callers=step.callers[:-1])
    return step


def _is_over(flight: _Flight, step: Step) -> bool:
    # Between leaving one handler and being raised again, it is only on the value stack.
    held: tuple[ExceptionEntry | Value, ...] = (*(step.exceptions or ()), *(step.stack or ()))
    return step.opname != "RERAISE" and all(each.text != flight.text for each in held)


def _advance(flight: _Flight, step: Step) -> None:
    """A matching `except` or a `with` that swallows takes the exception off the value stack.

    A `finally` block and a clause that does not match leave it there.
    """
    if flight.depth is None:
        flight.depth = step.depth
    pops = step.opname == "POP_TOP" or step.opname.startswith("STORE_")
    is_on_top = step.stack and step.stack[-1].text == flight.text
    if flight.taker is None and pops and is_on_top and step.depth == flight.depth:
        flight.taker = step
