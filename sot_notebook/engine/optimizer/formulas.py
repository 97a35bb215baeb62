"""Runs a parameter's whole update as one kernel.

An optimizer's arithmetic is written once, for tensors. Run on `Formula`s it computes nothing and
writes itself down instead, with this step's numbers set apart, so that one kernel serves all steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np

from sot_notebook.engine.core.tensor import Tensor, wrap
from sot_notebook.engine.core.writes import change
from sot_notebook.engine.kernels.compiling import kernel_for
from sot_notebook.engine.kernels.fusion import Device, FusionBuilder, Kernel
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.scalar import Value
from sot_notebook.engine.ops.arithmetic import add, divide, maximum, multiply, subtract
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.ops.table import Op
from sot_notebook.engine.ops.unary import sqrt

_Line: TypeAlias = Layout | tuple[Op, tuple[int, ...]]
"""An operand, or an op on earlier lines."""


class Formula:
    """Stands for a tensor, with as much of its arithmetic as the optimizers use."""

    __slots__ = ("_sheet", "line")

    def __init__(self, sheet: Sheet, line: _Line) -> None:
        self._sheet, self.line = sheet, len(sheet.lines)
        sheet.lines.append(line)

    def _with(self, op: Op, other: Formula | float) -> Formula:
        other = other if isinstance(other, Formula) else self._sheet.number(other)
        return Formula(self._sheet, (op, (self.line, other.line)))

    def __add__(self, other: Formula | float) -> Formula:
        return self._with(add, other)

    def __sub__(self, other: Formula | float) -> Formula:
        return self._with(subtract, other)

    def __mul__(self, other: Formula | float) -> Formula:
        return self._with(multiply, other)

    def __truediv__(self, other: Formula | float) -> Formula:
        return self._with(divide, other)

    def maximum(self, other: Formula) -> Formula:
        return self._with(maximum, other)

    def square(self) -> Formula:
        return self * self

    def sqrt(self) -> Formula:
        return Formula(self._sheet, (sqrt, (self.line,)))

    def clone(self) -> Formula:
        return self


class Sheet:
    """The formulas of one parameter's update."""

    def __init__(self, parameter: Tensor) -> None:
        self.lines: list[_Line] = []
        self._tensors: list[Tensor] = []
        self._numbers: list[float] = []
        self.weight = self.tensor(parameter)

    def tensor(self, tensor: Tensor) -> Formula:
        self._tensors.append(tensor)
        return Formula(self, Layout.FULL)

    def number(self, number: float) -> Formula:
        self._numbers.append(float(number))
        return Formula(self, Layout.NUMBER)

    def compute(self, weight: Formula, others: Sequence[Formula]) -> list[Tensor] | None:
        """Write `weight` to the parameter and return the `others`. None if there is no kernel."""
        parameter, arrays = self._tensors[0], [tensor._array for tensor in self._tensors]
        device: Device = "cpu" if type(arrays[0]) is np.ndarray else "cuda"
        results = tuple([formula.line for formula in (weight, *others)])
        kernel = _kernel(tuple(self.lines), results, parameter._dtype, device)
        if kernel is None:
            return None
        shape = arrays[0].shape
        run = partial(kernel.run, shape, [shape] * len(results), self._numbers, *arrays)
        return [wrap(array) for array in change(parameter, run)[1:]]


def fits_one_kernel(parameter: Tensor, others: Sequence[Tensor]) -> bool:
    """Whether all are dense and of one shape, plain type and device, on memory of their own."""
    first = parameter._array
    for tensor in (parameter, *others):
        array = tensor._array
        is_dense = array.flags.c_contiguous if type(array) is np.ndarray else array.is_dense
        is_alike = type(array) is type(first) and array.shape == first.shape
        if not (is_dense and is_alike and tensor._dtype is parameter._dtype):
            return False
    storage = parameter._shared()
    return parameter._dtype.is_plain and all(x._storage is not storage for x in others)


@lru_cache(maxsize=256)
def _kernel(
    lines: Sequence[_Line], results: Sequence[int], dtype: DType, device: Device
) -> Kernel | None:
    builder, values = FusionBuilder(device), list[Value]()
    for line in lines:
        if isinstance(line, Layout):
            values.append(builder.input(dtype, line))
        else:
            values.append(builder.apply(line[0], [values[at] for at in line[1]], {}, dtype))
    weight, *others = (values[at] for at in results)
    outputs = (weight, Layout.FULL, values[0]), *((each, Layout.FULL, None) for each in others)
    return kernel_for(builder.finish(*outputs), device)
