"""Checks and conversions for the arguments that many layers and functions share."""

from collections.abc import Collection, Sequence
from typing import TypeAlias, TypeVar

from sot_notebook.engine.functions.arguments import integers

Size: TypeAlias = int | Sequence[int]
"""One number for every spatial axis, or one for each."""

_Choice = TypeVar("_Choice")
_Number = TypeVar("_Number", int, float)


def one_of(name: str, value: _Choice, choices: Collection[_Choice]) -> _Choice:
    if value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be one of {listed}, but got {value!r}.")
    return value


def per_axis(name: str, value: Size, axes: int) -> tuple[int, ...]:
    """One positive number for each of `axes` spatial axes."""
    several = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    sizes = integers(value) * (1 if several else axes)
    if len(sizes) != axes or any(size < 1 for size in sizes):
        raise ValueError(f"{name} must be a positive number or {axes} of them, but got {value!r}.")
    return sizes


def probability(name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, but got {value!r}.")
    return value


def positive(name: str, value: _Number) -> _Number:
    if not value > 0:
        raise ValueError(f"{name} must be positive, but got {value!r}.")
    return value
