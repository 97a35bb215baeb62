"""Finds tensors inside nested arguments and results."""

from collections.abc import Iterator
from typing import Any

_DEEPEST = 4


def tensors_in(value: Any, kind: type, depth: int = _DEEPEST) -> Iterator[Any]:
    """Each tensor, of type `kind`, in nested lists, tuples and dicts. It runs no user code."""
    actual = type(value)
    if issubclass(actual, kind):
        yield value
    elif depth and issubclass(actual, tuple | list | dict):
        base: Any = tuple if issubclass(actual, tuple) else list
        for item in dict.values(value) if issubclass(actual, dict) else base.__iter__(value):
            if issubclass(type(item), kind):
                yield item
            elif type(item) not in (int, float):
                yield from tensors_in(item, kind, depth - 1)
