"""The entries of one function or cell statement, by the point at which each resumes."""

import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.translator.entry import Entry, Miss
from sot_notebook.engine.translator.segment import History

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

_RESTLESS_AFTER = 4


class Cache:
    def __init__(self) -> None:
        # Tuples that are replaced and never changed, so that threads need no lock.
        self.entries: dict[Point, tuple[Entry, ...]] = {}
        self.history = History()
        self.overflow: dict[Point, str] = {}
        """For each point that is full, what kept changing."""
        _caches.add(self)

    def clear(self) -> None:
        self.entries.clear()
        self.history = History()
        self.overflow.clear()

    def add(self, point: Point, entry: Entry) -> None:
        self.entries[point] = (*self.entries.get(point, ()), entry)
        self.overflow.pop(point, None)

    def learn(self, misses: Iterable[tuple[Entry, Miss]]) -> None:
        """A number goes dynamic when it first changes. A string, more often a mode than data,
        keeps its guard until it has had several values."""
        counts: Counter[str] = Counter()
        for entry, miss in misses:
            for failure in miss.failures:
                counts.update(failure.changed)
                if type(entry.checks[failure.guard].recorded) is not str:
                    self.history.varying.update(failure.changed)
        restless = {label for label, count in counts.items() if count >= _RESTLESS_AFTER}
        self.history.restless |= restless
        self.history.varying |= restless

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
    """Programs compare by identity, as they must: code objects from different cells are equal."""
    frames = vm.frames
    if len(frames) == 1:
        return frames[0].program, frames[0].pc
    return tuple([part for frame in frames for part in (frame.program, frame.pc)])
