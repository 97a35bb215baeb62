"""Turns elementwise ops into typed source for one element, whichever device will run it.

The source calls functions by bare names, which each back end supplies: one per type in
`TYPE_NAMES`, `to_float16`, `to_bfloat16`, and those that the op table names (`exp`, `rint`...).
It also reads `math.inf` and `math.nan`.
A float16 or bfloat16 value is carried as a float32, and rounded after each op as eager ops do.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from string import Formatter
from typing import Any, TypeAlias

from sot_notebook.engine.ops.dtypes import DType, bool_, float32
from sot_notebook.engine.ops.table import Op

TYPE_NAMES = ("bool_", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")

# NumPy computes these powers in the same way, and a general power is many times slower.
POWERS = {
    1: "{x}",
    2: "{x} * {x}",
    3: "{x} * {x} * {x}",
    0.5: "math.sqrt({x})",
    -1: "1 / {x}",
}


@dataclass(frozen=True, slots=True)
class Value:
    """An input or the result of a step."""

    name: str
    dtype: DType


Argument: TypeAlias = Value | str
"""A value, or the source of a number."""


@dataclass(frozen=True, slots=True)
class Step:
    result: Value
    template: str
    arguments: tuple[tuple[str, Argument], ...]

    def reads(self) -> list[str]:
        """The names of the values among its arguments."""
        return [given.name for _, given in self.arguments if isinstance(given, Value)]


@dataclass(frozen=True, slots=True)
class Expression:
    """What a kernel computes for each element. It is hashable, and holds no shape."""

    inputs: tuple[Value, ...]
    steps: tuple[Step, ...]
    outputs: tuple[Value, ...]

    def lines(self) -> list[str]:
        """Assignments that compute the outputs, given the inputs in their `carrier` types."""
        return [f"{step.result.name} = {_source(step)}" for step in self.steps]


class Builder:
    """Collects an expression, op by op."""

    def __init__(self) -> None:
        self._inputs: list[Value] = []
        self._steps: list[Step] = []

    def input(self, dtype: DType) -> Value:
        """An element of a tensor, or a number that is given at each launch."""
        self._inputs.append(Value(f"x{len(self._inputs)}", dtype))
        return self._inputs[-1]

    def apply(
        self, op: Op, inputs: Sequence[Value], attrs: Mapping[str, Any], dtype: DType
    ) -> Value:
        """`dtype` is the result's. An attribute is an `input`, or a number to compile in."""
        if op.kernel is None:
            raise ValueError(f"{op.name} is not elementwise")
        template, given = op.kernel, {**dict(zip(op.inputs, inputs, strict=True)), **attrs}
        if op.primitive.name == "pow":
            template = POWERS.get(attrs["exponent"], template)
        elif op.primitive.name == "scale" and attrs["bias"] == 0:
            # Adding zero would lose the sign of -0.0, and with it the sign of an Inf later on.
            template = "{x} * {scale}"
        return self.compute(template, dtype, **{name: given[name] for name in fields(template)})

    def compute(self, template: str, dtype: DType, /, **arguments: Value | float) -> Value:
        """A step that is no op, written as the op table writes its kernels."""
        bound = tuple(
            (name, given if isinstance(given, Value) else _literal(given))
            for name, given in arguments.items()
        )
        self._steps.append(Step(Value(f"v{len(self._steps)}", dtype), template, bound))
        return self._steps[-1].result

    def finish(self, *outputs: Value) -> Expression:
        return Expression(tuple(self._inputs), tuple(self._steps), outputs)


@cache
def fields(template: str) -> tuple[str, ...]:
    """The inputs and attributes that a kernel expression uses."""
    return tuple(dict.fromkeys(name for _, name, _, _ in Formatter().parse(template) if name))


def carrier(dtype: DType) -> DType:
    """The type in which a kernel holds values of `dtype`."""
    return float32 if dtype.is_half else dtype


def type_name(dtype: DType) -> str:
    return "bool_" if dtype is bool_ else carrier(dtype).name


def _literal(number: float) -> str:
    if isinstance(number, float) and not math.isfinite(number):
        return "nan" if math.isnan(number) else "inf" if number > 0 else "-inf"
    return repr(float(number) if isinstance(number, float) else int(number))


def _source(step: Step) -> str:
    dtype = step.result.dtype
    operands = [given.dtype for _, given in step.arguments if isinstance(given, Value)]
    # A comparison's numbers take the type of what is compared.
    numbers = type_name(operands[0] if dtype is bool_ and operands else dtype)
    text = step.template.format_map(
        {
            name: given.name if isinstance(given, Value) else f"({given})"
            for name, given in step.arguments
        }
    )
    body = ast.unparse(_Typed(numbers).visit(ast.parse(text, mode="eval")))
    converted = f"{type_name(dtype)}({body})"
    return f"to_{dtype.name}({converted})" if dtype.is_half else converted


class _Typed(ast.NodeTransformer):
    """Gives each number a type, since numba would compute `float32 * 0.5` in float64."""

    def __init__(self, numbers: str) -> None:
        self._numbers = numbers

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if self._numbers.startswith("float"):
            return self._converted(node)
        # numba computes small integers in int64, and a bound need not fit the tensor's type.
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in ("inf", "nan"):
            number = ast.Attribute(ast.Name("math"), node.id)
            return self._converted(number) if self._numbers.startswith("float") else number
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return ast.Name(node.attr)

    def _converted(self, number: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(self._numbers), [number], [])
