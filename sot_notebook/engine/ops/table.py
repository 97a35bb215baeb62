"""How an op is declared.

An op is a NumPy function with one result. Its positional parameters are tensors and its
keyword-only parameters are attributes. A derivative takes `grad`, then names what it needs:

    x          an input, which is therefore saved
    out        the result, which is therefore saved
    x_shape    an input's shape, which saves nothing
    axis       an attribute
    position   for a `*xs` input, which of them is being differentiated
"""

from __future__ import annotations

import contextvars
import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.dtypes import Array as Array
from sot_notebook.engine.ops.dtypes import DType, bool_, float32
from sot_notebook.engine.ops.dtypes import Shape as Shape

Family: TypeAlias = Literal[
    "elementwise", "reduction", "matmul", "view", "gather", "sort", "scan", "creation", "random"
]
_Function = TypeVar("_Function", bound="Callable[..., Tensor]")

OPS: dict[str, Op] = {}
"""Every primitive, by name."""

# NumPy keeps its error state in a context variable. Running an op in a copy of this context
# silences it without touching the user's state, at a tenth of the cost of `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")

# glibc returns freed memory to the system until it has seen one large block freed, so a training
# step would fault in all its temporaries again each time. This block is never touched.
np.empty(31 << 20, np.uint8)


def same(common: DType) -> DType:
    """The result has the operands' common type."""
    return common


def floating(common: DType) -> DType:
    """Integer operands are converted to float32 first."""
    return common if common.is_floating else float32


def boolean(common: DType) -> DType:
    """The result is a truth value."""
    return bool_


@dataclass(frozen=True, slots=True)
class Derivative:
    function: Callable[..., Tensor]
    needs: tuple[str, ...]
    """Its parameters after `grad`."""


Need: TypeAlias = tuple[Literal["input", "attribute", "shape", "position", "out"], Any]
"""Where a GradNode finds an argument for a derivative, and its index or name there."""


@dataclass(frozen=True, slots=True)
class GradRule:
    """What a GradNode must keep and call, given which inputs want a gradient."""

    derivatives: tuple[tuple[int, Callable[..., Tensor], tuple[Need, ...]], ...]
    """Each with the position of its input."""
    saved: tuple[int, ...]
    saves_all: bool
    saves_output: bool
    keeps_shapes: bool

    def pick(self, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        picked: list[Tensor | None] = [None] * len(inputs)
        for position in self.saved:
            picked[position] = inputs[position]
        return picked


class Op:
    """A primitive. Call it with tensors."""

    # As a slot, `__call__` can differ from one op to the next.
    __slots__ = ("__call__", "__dict__")
    __call__: Callable[..., Tensor]
    make_call: ClassVar[Callable[[Op], Callable[..., Tensor]]]
    """Supplied by `core`, so that derivatives can call ops and this package needs no Tensor."""
    on_gpu = False
    """Whether it runs on the GPU even when no input is there."""
    curve: Callable[[Array], Array] | None = None
    """Where the NumPy form for float32 is not `kernel` but one made of `curves`: that function."""
    passes = 1
    """About how many times the NumPy form goes over its elements."""

    def __init__(
        self,
        forward: Callable[..., Array],
        family: Family,
        *,
        kernel: str | None = None,
        result: Callable[[DType], DType] | None = None,
        widens: bool = True,
        fuses: bool = False,
    ) -> None:
        self.name = forward.__name__.rstrip("_")
        self.primitive = self
        """The op that this one is another name for, or itself."""
        self.forward = forward
        self.family = family
        self.kernel = kernel
        """For an elementwise op: one element as a Python expression over inputs and attributes."""
        self.result = result
        """The result's type from the operands' common type. With None, nothing is promoted."""
        self.widens = widens
        """Whether float16 and bfloat16 are computed in float32 and rounded once, as on a GPU."""
        self.fuses = fuses
        """Whether a CPU kernel gives the very bits that the NumPy form does, -0.0 included."""
        self.is_view = family == "view"
        parameters = inspect.signature(forward).parameters.values()
        self.inputs = tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)
        self.attributes = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.derivatives: dict[str, Derivative] = {}
        self.__call__ = self._first_call

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def _first_call(self, /, *inputs: Tensor, **attrs: Any) -> Tensor:
        """By now, all the derivatives have been declared."""
        self.__call__ = self.make_call()
        return self(*inputs, **attrs)

    def named(self, name: str) -> Op:
        """The same primitive under the name that Paddle gives one use of it."""
        alias = copy.copy(self)
        alias.name, alias.__call__ = name, alias._first_call
        return alias

    def derivative(self, of: str) -> Callable[[_Function], _Function]:
        """Declare the gradient of one input. Dispatch undoes broadcasting and casts for it."""

        def register(function: _Function) -> _Function:
            _, *needs = inspect.signature(function).parameters
            known = {*self.inputs, *self.attributes, "out", "position"}
            known.update(f"{name}_shape" for name in self.inputs)
            if unknown := {of, *needs} - known:
                raise TypeError(f"{self.name} has no {', '.join(sorted(unknown))}")
            self.derivatives[of] = Derivative(function, tuple(needs))
            return function

        return register

    def input_name(self, position: int) -> str:
        return self.inputs[position if position < len(self.inputs) else -1]

    def grad_rule(self, wanted: Sequence[bool]) -> GradRule | None:
        """`wanted` says of each input whether it wants a gradient. None when none can flow."""
        names = [self.input_name(position) for position in range(len(wanted))]
        wanting = [position for position, wants in enumerate(wanted) if wants]
        used = {at: self.derivatives[names[at]] for at in wanting if names[at] in self.derivatives}
        if not used:
            return None
        needs = {need for derivative in used.values() for need in derivative.needs}
        saved = tuple(position for position, name in enumerate(names) if name in needs)
        return GradRule(
            derivatives=tuple(
                (at, each.function, tuple(self._locate(need, at) for need in each.needs))
                for at, each in used.items()
            ),
            saved=saved,
            saves_all=len(saved) == len(names),
            saves_output="out" in needs,
            keeps_shapes=any(f"{name}_shape" in needs for name in names),
        )

    def _locate(self, need: str, position: int) -> Need:
        last = len(self.inputs) - 1
        if need in self.attributes:
            return "attribute", need
        if need in self.inputs:
            index = self.inputs.index(need)
            return "input", slice(last, None) if self.variadic and index == last else index
        if need == "position":
            return "position", position - last
        if need == "out":
            return "out", None
        return "shape", self.inputs.index(need.removesuffix("_shape"))


def _listed(op: Op) -> Op:
    OPS[op.name] = op
    return op


def primitive(
    family: Family,
    *,
    result: Callable[[DType], DType] | None = None,
    widens: bool = True,
) -> Callable[[Callable[..., Array]], Op]:
    """Declare an op. Only one of the `view` family may return its input's memory."""
    widens = widens and family != "view"
    return lambda forward: _listed(Op(forward, family, result=result, widens=widens))


def elementwise(
    kernel: str,
    result: Callable[[DType], DType] | None = same,
    *,
    widens: bool = True,
    fuses: bool = True,
) -> Callable[[Callable[..., Array]], Op]:
    """Declare an op that broadcasts its inputs and treats each element alone."""
    return lambda forward: _listed(
        Op(forward, "elementwise", kernel=kernel, result=result, widens=widens, fuses=fuses)
    )


def binary(name: str, ufunc: np.ufunc, kernel: str, result: Callable[[DType], DType] = same) -> Op:
    """Declare an elementwise op on `x` and `y` that NumPy has, with no Python call in between."""

    def signature(x: Array, y: Array) -> Array: ...

    signature.__name__ = name
    op = elementwise(kernel, result)(signature)
    op.forward = ufunc
    return op
