"""A table that lets go of its values without running any Python code."""

import weakref
from collections.abc import Hashable
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")


class WeakValues(Generic[T]):
    """Like `WeakValueDictionary`, whose callback would swallow an interrupt that lands in it."""

    def __init__(self) -> None:
        self._references: dict[Hashable, weakref.ref[T]] = {}

    def set(self, key: Hashable, value: T) -> None:
        self._references[key] = weakref.ref(value, partial(self._references.pop, key))

    def get(self, key: Hashable) -> T | None:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def values(self) -> list[T]:
        found = (reference() for reference in self._references.copy().values())
        return [value for value in found if value is not None]
