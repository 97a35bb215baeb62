"""Finds an op's operands among its arguments, which no signature describes."""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from sot_notebook.diagnosis.events import Operands, Tensor
from sot_notebook.diagnosis.ops import OpKind, OpTable
from sot_notebook.support.containers import tensors_in as tensors_in
from sot_notebook.support.patches import Function

_REFLECTED = {"__rsub__", "__rtruediv__", "__rdiv__", "__rpow__", "__rmatmul__"}
_AUGMENTED = {f"__i{op}__" for op in ("add", "sub", "mul", "div", "truediv", "pow", "mod")}
_FILLS = {"setitem", "fill", "full_like", "new_full", "fill_diagonal", "index_fill"}
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "pow", "where", "masked_fill"}
_SELECTIONS = {"gather", "index_select", "take_along_axis", "triu", "tril", "max", "min", "cast"}
_NORMS = {"batch_norm", "sync_batch_norm", "instance_norm"}


class FunctionTraits(NamedTuple):
    """What the name of one of a framework's functions tells about it."""

    op: OpKind
    is_in_place: bool
    is_reflected: bool
    number_types: tuple[type, ...]
    """The types of Python number that are operands, and not axes or settings."""
    is_pure: bool
    """Whether it can be run again with no effect."""
    keeps_statistics: bool


@lru_cache(maxsize=4096)
def traits_of(function: str, ops: OpTable) -> FunctionTraits:
    name, roles = op = ops.kind(function)
    underscored = function.endswith("_") and not function.endswith("__")
    in_place = underscored or function in _AUGMENTED or name == "setitem"
    takes_floats = "elementwise" in roles or name in _FILLS
    numbers = (float, int) if name in _ARITHMETIC else (float,) if takes_floats else ()
    repeatable = name in _SELECTIONS or bool(roles & {"bounded slope", "product", "softmax"})
    # Attention may hold a dropout, and a replay must draw no random number.
    pure = repeatable and not (in_place or numbers or name.endswith("attention"))
    return FunctionTraits(op, in_place, function in _REFLECTED, numbers, pure, name in _NORMS)


class OpCall(NamedTuple):
    """One call of one of a framework's functions."""

    traits: FunctionTraits
    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def written(self) -> object:
        """The argument that the call writes to, if any."""
        if self.traits.is_in_place or self.kwargs.get("inplace") is True:
            return self.args[0] if self.args else next(iter(self.kwargs.values()), None)
        return self.kwargs.get("out")

    def operands(self, kind: type) -> Operands:
        """The tensors, of type `kind`, and the numbers that the op computes with."""
        found: list[Tensor | float] = []
        args = self.args[::-1] if self.traits.is_reflected else self.args
        for value in itertools.chain(args, self.kwargs.values()):
            actual = type(value)
            if issubclass(actual, kind) or actual in self.traits.number_types:
                found.append(value)
            elif actual is list or actual is tuple:
                found += tensors_in(value, kind)
        names = "xyz" if len(found) <= 3 else [f"input {n}" for n in range(len(found))]
        return dict(zip(names, found, strict=False))


def substituted(value: Any, kind: type, replacement: Callable[[Tensor], Tensor]) -> Any:
    """A copy of some arguments with each tensor replaced."""
    if issubclass(type(value), kind):
        return replacement(value)
    if type(value) in (list, tuple):
        return type(value)(substituted(item, kind, replacement) for item in value)
    if type(value) is dict:
        return {key: substituted(item, kind, replacement) for key, item in value.items()}
    return value
