"""The entries of one function or cell statement, by the point at which each resumes."""

import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.interpreter.program import Program
from sot_notebook.engine.translator.entry import Entry, Miss
from sot_notebook.engine.translator.reasons import Reason
from sot_notebook.engine.translator.segment import History
from sot_notebook.engine.translator.variables import Place

Point: TypeAlias = tuple[object, ...]


@dataclass(slots=True)
class Limits:
    cache_entries: int = 8
    """Per resume point. Past it existing entries still hit, and other calls run natively."""
    unrolled_turns: int = 64
    """After this many turns a loop is cut, and its body is cached on its own."""
    idle_turns: int = 1000
    """After this many turns of loops with no tensor work, the function is finished natively."""


limits = Limits()

TENSOR_WORK = Reason.BACKWARD, Reason.OPTIMIZER, Reason.STATIC_CALL, Reason.PYLAYER
"""The breaks that run tensor ops of their own."""

_RESTLESS_AFTER = 4
_MOST_REPEATED_BREAKS = 1024
_OPS_WORTH_A_BREAK = 16
"""A plan of fewer ops, on small tensors, saves less than resuming after a break costs."""


class Cache:
    """The cache entries of one function or cell statement, and what their misses have shown."""

    def __init__(self) -> None:
        # Tuples that are replaced and never changed, so that threads need no lock.
        self.entries: dict[Point, tuple[Entry, ...]] = {}
        self.history = History()
        self.overflow: dict[Point, str] = {}
        """For each point that is full, what kept changing."""
        self.repeated_breaks = 0
        """How often a call has broken the graph at a place where it had already done so."""
        self.handed_over: dict[Program, Place] = {}
        """The code that is left to CPython because a loop in it keeps breaking, and where."""
        _caches.add(self)

    def clear(self) -> None:
        self.entries.clear()
        self.history = History()
        self.overflow.clear()
        self.repeated_breaks = 0
        self.handed_over.clear()

    def add(self, point: Point, entry: Entry) -> None:
        self.entries[point] = (*self.entries.get(point, ()), entry)
        self.overflow.pop(point, None)

    def learn(self, misses: Iterable[tuple[Entry, Miss]]) -> None:
        """Mark the values that these misses show to vary, so that they are no longer fixed.

        A number goes dynamic when it first changes. A string, more often a mode than data, keeps
        its guard until it has had several values.
        """
        counts: Counter[str] = Counter()
        for entry, miss in misses:
            for failure in miss.failures:
                counts.update(failure.changed)
                if type(entry.checks[failure.guard].recorded) is not str:
                    self.history.varying.update(failure.changed)
        restless = {label for label, count in counts.items() if count >= _RESTLESS_AFTER}
        self.history.restless |= restless
        self.history.varying |= restless

    def is_not_worth_resuming(self) -> bool:
        """Whether its breaks keep coming round, between graphs too small to make up for them."""
        if self.repeated_breaks < _MOST_REPEATED_BREAKS:
            return False
        self.repeated_breaks = 0
        entries = [entry for each in list(self.entries.values()) for entry in each]
        return not any(
            each.is_large
            or len(each.ops) >= _OPS_WORTH_A_BREAK
            or each.ending.reason in TENSOR_WORK
            for each in entries
        )

    def has_room(self, point: Point) -> bool:
        entries = self.entries.get(point, ())
        if len(entries) >= limits.cache_entries:
            entries = self.entries[point] = tuple(each for each in entries if not each.is_stale)
        return len(entries) < limits.cache_entries

    def make_room(self) -> None:
        """Keep the newer half of each point's entries."""
        kept = limits.cache_entries // 2
        self.entries = {
            point: entries[-kept:] if kept else () for point, entries in self.entries.items()
        }


_caches: weakref.WeakSet[Cache] = weakref.WeakSet()


def clear_all() -> None:
    for cache in list(_caches):
        cache.clear()


def point_of(vm: Machine) -> Point:
    """The cache key for the machine's position: each frame's program and instruction.

    Programs compare by identity, as they must: code objects from different cells are equal.
    """
    frames = vm.frames
    if len(frames) == 1:
        return frames[0].program, frames[0].pc
    return tuple([part for frame in frames for part in (frame.program, frame.pc)])
