"""The text form of a translation: what compiled, what did not, and why."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import TypeVar

from sot_notebook.support.words import counted
from sot_notebook.trace.location import Location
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
_OUTLOOKS = {True: "This keeps coming back.", False: "Warm-up only.", None: ""}
_Item = TypeVar("_Item")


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
    yield from limited(
        _grouped(expected, lambda stop: _users_line(stop).label), _expected, "breaks"
    )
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
    yield from _where(tag, stop.location, stop.called_from, stop.count, stop.layer)
    yield from _details(f"{stop.reason} {stop.hint}")


def _where(
    tag: str, location: Location, caller: Location | None, count: int, layer: str = ""
) -> Iterator[str]:
    """The user's line first, and under it the library's line that it led to."""
    yield from entry(tag, (place(caller) if caller else place(location, layer)) + times(count))
    if caller and location.line:
        yield from entry("", f"in {place(location, layer)}")


def _details(*sentences: str) -> Iterator[str]:
    return islice(entry("", "", *sentences), 1, None)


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
    lines = sorted({_users_line(stop).lineno for stop in stops})
    if len(lines) == 1:
        return entry("expected", place(_users_line(first)) + times(first.count))
    return entry("expected", f"{_users_line(first).label} lines {_ranges(lines)}: nothing to fix")


def _users_line(stop: Stop) -> Location:
    return stop.called_from or stop.location


def _ranges(numbers: list[int]) -> str:
    """Line numbers as ranges, like `2-4, 6`."""
    runs = _grouped(enumerate(numbers), lambda pair: pair[1] - pair[0])
    return ", ".join(str(run[0][1]) + f"-{run[-1][1]}" * (len(run) > 1) for run in runs)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _by_cause(recompiles: Sequence[Recompile]) -> list[list[Recompile]]:
    """Group the recompiles by their cause.

    Each group starts with the recompile that shows its cause best. Warm-up comes last.
    """
    groups = _grouped(recompiles, lambda each: _failure(each) if each.cause is None else each.cause)
    for group in groups:
        shown = group[0] if group[0].cause is None else recompiles[group[0].cause]
        group.sort(key=lambda each: each is not shown)
    return sorted(groups, key=lambda group: (True, None, False).index(group[0].recurs))


def _failure(recompile: Recompile) -> Hashable:
    """What stands for the cause in a trace that has none, such as one from release 0.1.0."""
    return recompile.location, *(guard.subject for guard in recompile.failed)


def _recompiles(group: list[Recompile]) -> Iterator[str]:
    """The recompiles that one thing caused, in one function and in those that it reached next."""
    first = group[0]
    own = [each for each in group if each.location == first.location]
    failures = [guard for each in own for guard in each.failed]
    histories = _grouped(failures, lambda guard: guard.subject)[: len(first.failed)]
    changes = _grouped(histories, lambda history: _change(history[0]))
    details = [_history(alike[0], len(alike) - 1) for alike in changes[:_MAX_GUARDS]]
    if hidden := sum(map(len, changes[_MAX_GUARDS:])):
        details.append(f"... and {counted(hidden, 'more guard')}")
    # The line that read the changed value says more than the first line of the function.
    location = next((guard.location for guard in first.failed if guard.location), first.location)
    yield from _where("recompile", location, first.called_from, len(own))
    yield from _details(*details or ["The failed guard was not observed."])
    followed = len(group) - len(own)
    spread = f"{counted(followed, 'more recompile')} followed from it." if followed else ""
    yield from _details(" ".join(filter(None, [_OUTLOOKS[first.recurs], spread, first.hint])))


def _change(guard: FailedGuard) -> Hashable:
    """What failed guards are grouped by: the attribute, its old value and its new one.

    `model.eval()` changes `.training` in every layer, which is one thing to know.
    """
    return guard.subject.rpartition(".")[2], guard.expected, guard.actual


def _history(failures: Sequence[FailedGuard], alike: int) -> str:
    """How one subject changed from recompile to recompile."""
    values = [value for value, _ in groupby(guard.actual for guard in failures)]
    then = f"then {values[0]}, {'..., ' * (len(values) > 2)}" if len(values) > 1 else ""
    others = f" (and {alike:,} more like it)" if alike else ""
    return f"{failures[0].subject} was {failures[0].expected}, {then}now {values[-1]}{others}"
