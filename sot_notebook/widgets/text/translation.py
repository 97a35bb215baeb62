"""The text form of a translation: what compiled, what did not, and why."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import TypeVar

from sot_notebook.support.words import counted
from sot_notebook.trace.translation import FailedGuard, Raised, Recompile, Stop, Translation
from sot_notebook.widgets.text.layout import (
    MAX_ENTRIES,
    entry,
    footer,
    headline,
    limited,
    place,
    times,
)

_MAX_GUARDS = 4
_COMPARED_LETTERS = 70
_Item = TypeVar("_Item")


def translation_lines(run: Translation) -> Iterator[str]:
    breaks = [stop for stop in run.breaks if not stop.expected]
    fallbacks = [stop for stop in run.fallbacks if not stop.expected]
    expected = [stop for stop in (*run.breaks, *run.fallbacks) if stop.expected]
    verdict = _counts(run, len(breaks), len(fallbacks))
    yield headline(run.title, verdict, run.producer, run.environment)
    yield from limited(breaks, partial(_stop, "break"), "breaks")
    yield from limited(fallbacks, partial(_stop, "fallback"), "fallbacks")
    yield from limited(_grouped(run.recompiles, _cause), _recompiles, "recompiles")
    yield from limited(run.exceptions, partial(_raised, run.error), "exceptions")
    yield from limited(_grouped(expected, lambda stop: stop.location.label), _expected, "breaks")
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
    return entry("exception", place(raised.location) + times(raised.count), raised.text + fate)


def _is_final(raised: Raised, error: str | None) -> bool:
    """Whether it is the run's error. The two texts are cut short at different lengths."""
    return (
        not raised.caught and raised.text[:_COMPARED_LETTERS] == (error or "")[:_COMPARED_LETTERS]
    )


def _expected(stops: list[Stop]) -> Iterator[str]:
    """One row for a cell or file: every import and print in it is such a break."""
    first = stops[0]
    lines = sorted({stop.location.lineno for stop in stops})
    if len(lines) == 1:
        return entry("expected", place(first.location) + times(first.count))
    return entry("expected", f"{first.location.label} lines {_ranges(lines)}: nothing to fix")


def _ranges(numbers: list[int]) -> str:
    """`2-4, 6`"""
    runs = _grouped(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return ", ".join(str(run[0][1]) + f"-{run[-1][1]}" * (len(run) > 1) for run in runs)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _cause(recompile: Recompile) -> Hashable:
    return recompile.location, *(guard.subject for guard in recompile.failed)


def _recompiles(group: list[Recompile]) -> Iterator[str]:
    """The recompiles of one place that the same things caused."""
    first = group[0]
    histories = zip(*(recompile.failed for recompile in group), strict=True)
    changes = _grouped(histories, lambda history: _change(history[0]))
    details = [_history(alike[0], len(alike) - 1) for alike in changes[:_MAX_GUARDS]]
    if hidden := sum(map(len, changes[_MAX_GUARDS:])):
        details.append(f"... and {counted(hidden, 'more guard')}")
    # The line that read the changed value says more than the first line of the function.
    location = next((guard.location for guard in first.failed if guard.location), first.location)
    details = details or ["The failed guard was not observed."]
    return entry("recompile", place(location) + times(len(group)), *details)


def _change(guard: FailedGuard) -> Hashable:
    """`model.eval()` changes `.training` in every layer, which is one thing to know."""
    return guard.subject.rpartition(".")[2], guard.expected, guard.actual


def _history(failures: Sequence[FailedGuard], alike: int) -> str:
    """How one subject changed from recompile to recompile."""
    values = [value for value, _ in groupby(guard.actual for guard in failures)]
    then = f"then {values[0]}, {'..., ' * (len(values) > 2)}" if len(values) > 1 else ""
    others = f" (and {alike:,} more like it)" if alike else ""
    return f"{failures[0].subject} was {failures[0].expected}, {then}now {values[-1]}{others}"
