"""The text form of a translation: what compiled, what did not, and why."""

from collections.abc import Iterator, Sequence
from functools import partial

from sot_notebook.trace.translation import Raised, Recompile, Stop, Translation
from sot_notebook.widgets.text.layout import (
    MAX_ENTRIES,
    counted,
    entry,
    footer,
    headline,
    limited,
    place,
    times,
)

_MAX_GUARDS = 4
_COMPARED_LETTERS = 70


def translation_lines(run: Translation) -> Iterator[str]:
    breaks = [stop for stop in run.breaks if not stop.expected]
    fallbacks = [stop for stop in run.fallbacks if not stop.expected]
    expected = [stop for stop in (*run.breaks, *run.fallbacks) if stop.expected]
    verdict = _counts(run, len(breaks), len(fallbacks))
    yield headline(run.title, verdict, run.producer, run.environment)
    yield from limited(breaks, partial(_stop, "break"), "breaks")
    yield from limited(fallbacks, partial(_stop, "fallback"), "fallbacks")
    yield from limited(_by_cause(run.recompiles), _recompiles, "recompiles")
    yield from limited(run.exceptions, partial(_raised, run.error), "exceptions")
    yield from limited(_by_line(expected), _expected, "breaks")
    explained = any(_is_final(raised, run.error) for raised in run.exceptions[:MAX_ENTRIES])
    yield from footer(run.notes, None if explained else run.error)


def _counts(run: Translation, breaks: int, fallbacks: int) -> str:
    ops = counted(sum(len(graph.ops) for graph in run.graphs), "op")
    parts = [f"{counted(len(run.graphs), 'graph')} ({ops})" if run.graphs else "no graph"]
    if breaks or not fallbacks:
        parts.append(counted(breaks, "break") if breaks else "no break to fix")
    others = {"fallback": fallbacks, "recompile": len(run.recompiles), "cache hit": run.cache_hits}
    return ", ".join(parts + [counted(count, noun) for noun, count in others.items() if count])


def _stop(tag: str, stop: Stop) -> Iterator[str]:
    first = place(stop.location, stop.layer) + times(stop.count)
    return entry(tag, first, f"{stop.reason} {stop.hint}")


def _raised(error: str | None, raised: Raised) -> Iterator[str]:
    if raised.caught:
        fate = f" was caught at {place(raised.caught)}"
    else:
        fate = " ended the run." if _is_final(raised, error) else ": no recorded step caught it."
    return entry("exception", place(raised.location), raised.text + fate)


def _is_final(raised: Raised, error: str | None) -> bool:
    """Whether it is the run's error. The two texts are cut short at different lengths."""
    return (
        not raised.caught and raised.text[:_COMPARED_LETTERS] == (error or "")[:_COMPARED_LETTERS]
    )


def _by_line(stops: Sequence[Stop]) -> list[Stop]:
    """One stop for each line: `print(loss.item())` is two breaks and one thing to know."""
    lines: dict[tuple[str, int], Stop] = {}
    for stop in stops:
        lines.setdefault((stop.location.filename, stop.location.lineno), stop)
    return list(lines.values())


def _expected(stop: Stop) -> Iterator[str]:
    return entry("expected", place(stop.location) + times(stop.count))


def _by_cause(recompiles: Sequence[Recompile]) -> list[list[Recompile]]:
    """Gather the recompiles of one place that the same things caused."""
    causes: dict[object, list[Recompile]] = {}
    for recompile in recompiles:
        subjects = tuple(guard.subject for guard in recompile.failed)
        causes.setdefault((recompile.location, subjects), []).append(recompile)
    return list(causes.values())


def _recompiles(group: list[Recompile]) -> Iterator[str]:
    first, last = group[0], group[-1]
    changes = []
    for earliest, latest in zip(first.failed, last.failed, strict=True):
        then = "" if first is last else f"then {earliest.actual}, {'..., ' * (len(group) > 2)}"
        changes.append(f"{latest.subject} was {earliest.expected}, {then}now {latest.actual}")
    if len(changes) > _MAX_GUARDS:
        changes[_MAX_GUARDS:] = [f"... and {counted(len(changes) - _MAX_GUARDS, 'more guard')}"]
    # The line that read the changed value says more than the first line of the function.
    location = next((guard.location for guard in first.failed if guard.location), first.location)
    details = changes or ["The failed guard was not observed."]
    return entry("recompile", place(location) + times(len(group)), *details)
