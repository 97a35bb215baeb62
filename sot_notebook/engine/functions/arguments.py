"""What the tensor functions share: how they are declared, and how they read their arguments."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.ops.table import Shape

Name: TypeAlias = str | None
"""Paddle names static-graph ops with this. It is accepted and has no effect."""
Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
Axes: TypeAlias = Integers | None

_Function = TypeVar("_Function", bound=Callable[..., Any])


def method(function: _Function) -> _Function:
    """A graph op that is also a method of Tensor."""
    setattr(Tensor, function.__name__, function)
    return graph_op(function)


def renamed(name: str, function: _Function) -> _Function:
    """Give a function made by a factory the name that errors and graphs will show."""
    function.__name__ = function.__qualname__ = name
    return function


def integers(values: Integers, *more: SupportsIndex) -> Shape:
    """One integer, several, a sequence or an integer tensor, as a tuple."""
    given: Any = values._read().tolist() if isinstance(values, Tensor) else values
    if type(given) is int and not more:
        return (given,)
    several = isinstance(given, (list, tuple, range)) or np.ndim(given) > 0
    return tuple(map(operator.index, (*given, *more) if several else (given, *more)))


def axis_of(action: str, x: Tensor, axis: SupportsIndex, extra: int = 0) -> int:
    """A non-negative axis of `x`, or of a result that has `extra` more axes."""
    position, count = operator.index(axis), (x.ndim + extra) or 1
    if not -count <= position < count:
        raise ValueError(f"{action}({describe(x)}): there is no axis {position}")
    return position % count


def axes_of(action: str, x: Tensor, axis: Axes) -> Shape:
    """Sorted non-negative axes. None and an empty list both mean all of them."""
    if axis is None:
        return tuple(range(x.ndim))
    if type(axis) is int and x.ndim:
        return (axis_of(action, x, axis),)
    given = integers(axis)
    axes = sorted([axis_of(action, x, position) for position in given])
    if len(set(axes)) < len(axes):
        raise ValueError(f"{action}({describe(x)}): an axis is repeated in {list(given)}")
    return tuple(axes if axes and x.ndim else range(x.ndim))


def number(value: Any) -> float:
    """A Python number from one, a NumPy scalar or a tensor with one element."""
    plain = value.item() if hasattr(value, "item") else value
    if not isinstance(plain, int | float):
        raise TypeError(f"Expected a number, not {type(value).__name__}")
    return plain
