"""Remembers facts about a framework's objects for as long as the objects live."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Memory(Generic[T]):
    """Like `WeakKeyDictionary`, but by identity: code from different cells can compare equal."""

    def __init__(self) -> None:
        self._facts: dict[int, tuple[weakref.ref[object], T]] = {}

    def __bool__(self) -> bool:
        return bool(self._facts)

    def __setitem__(self, owner: object, fact: T) -> None:
        # A Python callback could run inside a compiled call, and be offered to the compiler.
        forget = partial(self._facts.pop, id(owner))
        self._facts[id(owner)] = weakref.ref(owner, forget), fact

    def get(self, owner: object) -> T | None:
        found = self._facts.get(id(owner))
        return found[1] if found else None

    def recall(self, owner: Any, find: Callable[[Any], T]) -> T:
        """The fact about `owner`, found now if it is not yet known."""
        fact = self.get(owner)
        if fact is None:
            fact = self[owner] = find(owner)
        return fact

    def clear(self) -> None:
        self._facts.clear()
