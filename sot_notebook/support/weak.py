"""Weak dictionaries that run no Python code when they drop an entry.

Those of the standard library do. That code could be offered to a compiler in the middle of a
compiled call, and it would swallow an interrupt that landed in it.
"""

import weakref
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class OwnReference(weakref.ref[_Value]):
    """A weak reference that can be told from the program's own."""

    __slots__ = ()


class WeakIdentityMap(Generic[_Value]):
    """Holds its keys weakly and compares them with `is`, since tensors compare elementwise."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[object], _Value]] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def __contains__(self, key: object) -> bool:
        return id(key) in self._entries

    def __setitem__(self, key: object, value: _Value) -> None:
        self._entries[id(key)] = OwnReference(key, partial(self._entries.pop, id(key))), value

    def get(self, key: object) -> _Value | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def has_any(self, keys: Iterable[object]) -> bool:
        return bool(self._entries) and not self._entries.keys().isdisjoint(map(id, keys))

    def missing(self, keys: Iterable[Any]) -> list[Any]:
        return [key for key in keys if id(key) not in self._entries]

    def get_or_make(self, key: Any, make: Callable[[Any], _Value]) -> _Value:
        value = self.get(key)
        if value is None:
            self[key] = value = make(key)
        return value

    def discard(self, key: object) -> None:
        self._entries.pop(id(key), None)

    def clear(self) -> None:
        self._entries.clear()


class WeakValueMap(Generic[_Value]):
    """Holds its values weakly."""

    def __init__(self) -> None:
        self._references: dict[Hashable, weakref.ref[_Value]] = {}

    def __setitem__(self, key: Hashable, value: _Value) -> None:
        self._references[key] = weakref.ref(value, partial(self._references.pop, key))

    def get(self, key: Hashable) -> _Value | None:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def values(self) -> list[_Value]:
        found = (reference() for reference in self._references.copy().values())
        return [value for value in found if value is not None]
