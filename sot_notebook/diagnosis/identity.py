"""Notes on objects that neither keep them alive nor call their `__eq__` or `__hash__`."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

_Note = TypeVar("_Note")


class Notes(Generic[_Note]):
    """A weak dictionary keyed by identity. Tensors compare elementwise, so none other will do."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[object], _Note]] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def get(self, subject: object) -> _Note | None:
        entry = self._entries.get(id(subject))
        return None if entry is None else entry[1]

    def covers_any(self, subjects: Iterable[object]) -> bool:
        return bool(self._entries) and not self._entries.keys().isdisjoint(map(id, subjects))

    def set(self, subject: object, note: _Note) -> None:
        # A Python callback could run inside a compiled call, and be offered to the compiler.
        forget = partial(self._entries.pop, id(subject))
        self._entries[id(subject)] = weakref.ref(subject, forget), note

    def recall(self, subject: Any, find: Callable[[Any], _Note]) -> _Note:
        """The note on `subject`, made now if there is none yet."""
        note = self.get(subject)
        if note is None:
            self.set(subject, note := find(subject))
        return note

    def discard(self, subject: object) -> None:
        self._entries.pop(id(subject), None)

    def clear(self) -> None:
        self._entries.clear()
