"""Gathers a run's recompiles by cause, and tells warm-up from a cause that keeps coming back."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from sot_notebook.trace.advice.changes import HAS_FEW_VALUES, Change, classify, is_fixed_again
from sot_notebook.trace.advice.hints import CompilerName, hint_for
from sot_notebook.trace.translation import FailedGuard, Guard, Recompile

_MOST_SETTINGS = 3
"""A flag or a type that has caused more recompiles than this is not settling down."""


@dataclass(frozen=True, slots=True)
class _Classified:
    """A recompile, with the kind of value whose change caused it."""

    index: int
    recompile: Recompile
    change: Change
    is_fixed: bool
    """Whether the new entry again admits only one value of what changed."""


class Recompiles:
    """Collects a run's recompiles, and gives each its cause and its hint.

    One changed input recompiles each function that it passes through. Those make one *wave*.
    """

    def __init__(self) -> None:
        self._waves: list[list[_Classified]] = []
        self._call: Hashable = None
        self._count = 0

    def add(
        self, recompile: Recompile, new: Sequence[Guard], call: Hashable, compiler: CompilerName
    ) -> None:
        """Add the next recompile.

        `new` are the new entry's guards. `call` tells apart the user's compiled calls.
        """
        change, is_fixed = Change.OTHER, True
        if recompile.failed:
            # A value that is still fixed matters more than one that has gone dynamic.
            fixed = {guard: is_fixed_again(guard, new) for guard in recompile.failed}
            worst = min(fixed, key=lambda guard: (not fixed[guard], classify(guard).value))
            change, is_fixed = classify(worst), fixed[worst]
            recompile = replace(recompile, hint=hint_for(worst, compiler, is_fixed))
        if call != self._call or not self._waves or not _continues(self._waves[-1], recompile):
            self._waves.append([])
        self._waves[-1].append(_Classified(self._count, recompile, change, is_fixed))
        self._call, self._count = call, self._count + 1

    def latest_failure(self, subject: str) -> FailedGuard | None:
        failures = (
            it for wave in self._waves[::-1] for each in wave for it in each.recompile.failed
        )
        return next((guard for guard in failures if guard.subject == subject), None)

    def finish(self) -> tuple[Recompile, ...]:
        causes: defaultdict[Hashable, list[list[_Classified]]] = defaultdict(list)
        for wave in self._waves:
            leader = _leader(wave)
            subjects = frozenset(map(_subject, leader.recompile.failed))
            causes[leader.recompile.location, subjects].append(wave)
        finished: dict[int, Recompile] = {}
        for waves in causes.values():
            first, last = _leader(waves[0]), _leader(waves[-1])
            hint, recurs = last.recompile.hint, _recurs(last, len(waves))
            for each in (each for wave in waves for each in wave):
                finished[each.index] = replace(
                    each.recompile, cause=first.index, hint=hint, recurs=recurs
                )
        return tuple(finished[index] for index in range(self._count))


def _continues(wave: list[_Classified], recompile: Recompile) -> bool:
    if not recompile.failed or any(each.recompile.location == recompile.location for each in wave):
        return False
    seen = {_signature(guard) for each in wave for guard in each.recompile.failed}
    return seen.issuperset(map(_signature, recompile.failed))


def _subject(guard: FailedGuard) -> Hashable:
    """What a failed guard is grouped by, which is usually its subject.

    When a dict's keys change, another key is missing each time.
    """
    return Change.KEYS if classify(guard) is Change.KEYS else guard.subject


def _signature(guard: FailedGuard) -> Hashable:
    """What identifies one changed input in the guards of several functions.

    A value has another name in each function, and a size leads to other sizes.
    """
    is_size = classify(guard) in (Change.SIZE, Change.SIZE_ONE) or ".stride()" in guard.subject
    return Change.SIZE if is_size else (guard.expected, guard.actual)


def _leader(wave: list[_Classified]) -> _Classified:
    """The recompile that stands for a wave: the first with a name for the value.

    A decorator's `args[0]` is no name.
    """

    def is_nameless(each: _Classified) -> bool:
        return all(it.subject.startswith(("args[", "kwargs[")) for it in each.recompile.failed)

    return min(wave, key=is_nameless)


def _recurs(last: _Classified, waves: int) -> bool | None:
    """Whether a cause keeps coming back: False for warm-up, None if it is too early to tell."""
    if last.change in HAS_FEW_VALUES:
        return waves > _MOST_SETTINGS
    if not last.is_fixed:
        return False
    return True if waves > 1 else None
