"""Finds an op's operands among its arguments, which no signature describes."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.vocabulary import (
    ELEMENTWISE,
    PRODUCTS,
    REARRANGEMENTS,
    SOFTMAXES,
    TAME,
    canonical,
)

_DEEPEST = 4
_REFLECTED = frozenset({"__rsub__", "__rtruediv__", "__rdiv__", "__rpow__", "__rmatmul__"})
_AUGMENTED = frozenset(f"__i{op}__" for op in ("add", "sub", "mul", "div", "truediv", "pow", "mod"))
_FILLS = frozenset({"setitem", "fill", "full_like", "new_full", "fill_diagonal", "index_fill"})
_ARITHMETIC = frozenset({"add", "subtract", "multiply", "divide", "pow", "where", "masked_fill"})
_SELECTIONS = frozenset({"gather", "index_select", "take_along_axis", "triu", "tril", "max", "min"})
_NORMS = frozenset({"batch_norm", "sync_batch_norm", "instance_norm"})
# Attention may hold a dropout, and a replay must draw no random number.
_PURE = (TAME | REARRANGEMENTS | PRODUCTS | SOFTMAXES | _SELECTIONS) - {
    "scaled_dot_product_attention"
}


@dataclass(frozen=True, slots=True)
class Op:
    """What the name of a function tells about it."""

    name: str
    in_place: bool
    reflected: bool
    numbers: tuple[type, ...]
    """The types of Python number that are operands, and not axes or settings."""
    pure: bool
    """Whether it can be run again with no effect."""
    normalises: bool
    """Whether it may keep running statistics."""


@lru_cache(maxsize=4096)
def op_named(function: str) -> Op:
    name = canonical(function)
    underscored = function.endswith("_") and not function.endswith("__")
    in_place = underscored or function in _AUGMENTED or name == "setitem"
    takes_floats = name in ELEMENTWISE or name in _FILLS
    numbers = (float, int) if name in _ARITHMETIC else (float,) if takes_floats else ()
    pure = name in _PURE and not (in_place or numbers)
    return Op(name, in_place, function in _REFLECTED, numbers, pure, name in _NORMS)


def tensors_in(value: Any, kind: type, depth: int = _DEEPEST) -> Iterator[Tensor]:
    """The tensors in nested lists, tuples and dictionaries, read without running user code."""
    actual = type(value)
    if issubclass(actual, kind):
        yield value
    elif depth and issubclass(actual, tuple | list | dict):
        base: Any = next(base for base in (tuple, list, dict) if issubclass(actual, base))
        for item in dict.values(value) if base is dict else base.__iter__(value):
            if type(item) not in (int, float):
                yield from tensors_in(item, kind, depth - 1)


def operands(
    op: Op, args: tuple[Any, ...], kwargs: Mapping[str, Any], kind: type
) -> dict[str, Tensor | float]:
    """The tensors and numbers that an op computes with, in order."""
    found: list[Tensor | float] = []
    for value in itertools.chain(args[::-1] if op.reflected else args, kwargs.values()):
        actual = type(value)
        if issubclass(actual, kind) or actual in op.numbers:
            found.append(value)
        elif actual is list or actual is tuple:
            found += tensors_in(value, kind)
    return dict(zip(_names(len(found)), found, strict=True))


@lru_cache(maxsize=64)
def _names(count: int) -> tuple[str, ...]:
    return tuple("xyz"[:count]) if count <= 3 else tuple(f"input {n}" for n in range(count))


def substituted(value: Any, kind: type, replacement: Callable[[Tensor], Tensor]) -> Any:
    """A copy of some arguments with each tensor replaced."""
    if issubclass(type(value), kind):
        return replacement(value)
    if type(value) in (list, tuple):
        return type(value)(substituted(item, kind, replacement) for item in value)
    if type(value) is dict:
        return {key: substituted(item, kind, replacement) for key, item in value.items()}
    return value
