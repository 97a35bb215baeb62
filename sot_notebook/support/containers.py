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
        base: Any = next(base for base in (tuple, list, dict) if issubclass(actual, base))
        for item in dict.values(value) if base is dict else base.__iter__(value):
            if type(item) not in (int, float):
                yield from tensors_in(item, kind, depth - 1)
