"""Describes a fused kernel once, for the CPU and for CUDA: elementwise steps and row reductions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.scalar import Builder, Expression, Step, Value
from sot_notebook.engine.kernels.terms import Term
from sot_notebook.engine.ops.dtypes import DType, float32
from sot_notebook.engine.ops.table import Array, Op, Shape

Device: TypeAlias = Literal["cpu", "cuda"]

ROW_SUM, ROW_MAX, ROW_SQUARES = "row_sum({x})", "row_max({x})", "row_squares({x})"
PIECE_SUM = "piece_sum({x})"
REDUCTIONS = frozenset((ROW_SUM, ROW_MAX, ROW_SQUARES, PIECE_SUM))
"""The templates of the steps that give one value for a whole row, or for a piece."""
LONGEST_ROW = 4096
"""A kernel reduces no longer row than this, which a CPU's stack and a GPU's block can both hold."""


@dataclass(frozen=True, slots=True)
class Fusion:
    """What a kernel computes, and how it addresses its arrays. It holds no size and no number."""

    expression: Expression
    reads: tuple[Layout, ...]
    """One for each of the expression's inputs."""
    writes: tuple[Layout, ...]
    """One for each of its outputs."""
    overwrites: tuple[Value | None, ...]
    """For each output, the input in whose array it is stored, or None for a new array."""

    @property
    def reduces_rows(self) -> bool:
        return any(is_reduction(s) and s.template != PIECE_SUM for s in self.expression.steps)

    @property
    def is_by_row(self) -> bool:
        """Whether the kernel must know where rows end. If not, its work is one long row."""
        return self.reduces_rows or not {Layout.ROW, Layout.COLUMN}.isdisjoint(self.reads)

    def arrays(self) -> list[tuple[Value, Layout]]:
        """The inputs that are not numbers."""
        pairs = zip(self.expression.inputs, self.reads, strict=True)
        return [(value, layout) for value, layout in pairs if layout is not Layout.NUMBER]

    def results(self) -> list[tuple[DType, int | None]]:
        """Each output's dtype, and which of the `arrays` it is stored in, if any."""
        arrays = [value for value, _ in self.arrays()]
        pairs = zip(self.expression.outputs, self.overwrites, strict=True)
        return [(it.dtype, None if old is None else arrays.index(old)) for it, old in pairs]

    def numbers(self) -> list[Value]:
        pairs = zip(self.expression.inputs, self.reads, strict=True)
        return [value for value, layout in pairs if layout is Layout.NUMBER]

    def per_element(self) -> set[str]:
        """The names of the values that vary along a row."""
        names = {x.name for x, layout in self.arrays() if layout in (Layout.FULL, Layout.ROW)}
        for step in self.expression.steps:
            if not is_reduction(step) and not names.isdisjoint(step.reads()):
                names.add(step.result.name)
        return names


def is_reduction(step: Step) -> bool:
    return step.template in REDUCTIONS


class Kernel(Protocol):
    source: str

    def run(
        self, shape: Shape, results: Sequence[Shape], numbers: Sequence[float], *arrays: Array
    ) -> list[Array]:
        """Compute over `shape`, and return one array of each shape in `results`."""


class FusionBuilder:
    """Collects a `Fusion` op by op, so that each rounds just as it does on its own."""

    def __init__(self, device: Device) -> None:
        self.numbers: list[float] = []
        """The attributes that are left out of the source, to be given at each run."""
        self._device = device
        self._builder = Builder()
        self._reads: list[Layout] = []

    def input(self, dtype: DType, layout: Layout) -> Value:
        self._reads.append(layout)
        return self._builder.input(dtype)

    def apply(
        self, op: Op, inputs: Sequence[Value], attrs: Mapping[str, Any], dtype: DType
    ) -> Value:
        """Add an elementwise op whose result is of `dtype`."""
        arguments = dict(attrs)
        for name, number in attrs.items():
            if not is_compiled_in(name, number):
                self.numbers.append(number)
                arguments[name] = self.input(dtype, Layout.NUMBER)
        if self._device == "cpu" and dtype is float32 and op.curve:
            value: Value = op.curve(Term(self._builder, inputs[0])).value
            return value
        value = self._builder.apply(op, inputs, arguments, dtype)
        if self._device == "cuda" and dtype.is_floating:
            return self._builder.compute(f"rounded_{dtype.name}({{x}})", dtype, x=value)
        return value

    def reduce(self, template: str, x: Value) -> Value:
        return self._builder.compute(template, x.dtype, x=x)

    def finish(self, *outputs: tuple[Value, Layout, Value | None]) -> Fusion:
        """Each output is a value, its layout, and the input that it overwrites, if any."""
        values, writes, overwrites = zip(*outputs, strict=True)
        return Fusion(self._builder.finish(*values), tuple(self._reads), writes, overwrites)


def is_compiled_in(attribute: str, number: float) -> bool:
    """Whether the value of an attribute decides the form of its op's expression."""
    return attribute == "exponent" or (attribute == "bias" and number == 0)
