"""Elementwise work that has been put off, so that several ops can be done in one pass.

A formula gives the same bits whether it is computed op by op or by a kernel. So it can start op
by op, and which of the two happened never shows in a result.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.recipes import Device, Input, Journal, Recipe, Step, recipe_for
from sot_notebook.engine.ops.dtypes import BY_NUMPY, DType
from sot_notebook.engine.ops.reductions import PIECE
from sot_notebook.engine.ops.table import Array, Op, Shape

Operand: TypeAlias = "Formula | tuple[Array, Layout]"
"""A formula of the same shape, or an array and how to read it."""


class Formula:
    """One op's result, not computed yet. The arrays behind it must not change until it is."""

    __slots__ = (
        "__weakref__", "array", "attrs", "depth", "device", "dtype", "held", "journal", "op",
        "operands", "shape",
    )  # fmt: skip

    def __init__(
        self,
        op: Op,
        operands: Sequence[Operand],
        attrs: Mapping[str, Any],
        result: tuple[Shape, DType, Device],
        journal: Journal,
    ) -> None:
        self.op, self.operands, self.attrs, self.journal = op, operands, attrs, journal
        self.shape, self.dtype, self.device = result
        self.array: Array | None = None
        self.depth = 1
        self.held: set[int] = set()
        """The ids of the full-sized arrays that it keeps alive."""
        for operand in operands:
            if isinstance(operand, Formula):
                self.depth = max(self.depth, operand.depth + 1)
                self.held |= operand.held
            elif operand[1] is Layout.FULL:
                self.held.add(id(operand[0]))

    def value(self) -> Array:
        if self.array is None:
            work = _Work(self)
            # In this order, for the sake of another thread that is walking through this formula.
            self.array = work.value()
            self.operands = ()
        return self.array

    def can_sum(self, axes: Shape) -> bool:
        """Whether a kernel would add the elements up in the order that the eager op does."""
        if self.array is not None or self.device != "cpu" or not self.dtype.is_floating:
            return False
        ndim = len(self.shape)
        return len(axes) == ndim or (axes == (ndim - 1,) and self.shape[-1] <= PIECE)

    def partial_sums(self, axes: Shape) -> Array | None:
        """The sums of its pieces, if a kernel can give them without storing the elements."""
        return _Work(self).partial_sums(by_row=len(axes) < len(self.shape))


class _Work:
    """All that stands between a formula and arrays, as a recipe and its arguments."""

    def __init__(self, root: Formula) -> None:
        self._root = root
        self._arrays: list[Array] = []
        self._numbers: list[float] = []
        self._entries: list[Input | Step] = []
        self._positions: dict[int, int] = {}
        self._journals = {id(root.journal): root.journal}
        self._by_row = False
        self._visit(root)

    def value(self) -> Array:
        recipe, root = self._recipe(summed=False), self._root
        if recipe.is_ready(math.prod(root.shape)):
            return self._launch(recipe, self._by_row)
        array = recipe.op_by_op(self._arrays, self._numbers)
        return np.ascontiguousarray(array) if root.device == "cpu" else array

    def partial_sums(self, by_row: bool) -> Array | None:
        recipe = self._recipe(summed=True)
        if (self._by_row and not by_row) or not recipe.is_ready(math.prod(self._root.shape)):
            return None
        return self._launch(recipe, by_row)

    def _recipe(self, summed: bool) -> Recipe:
        return recipe_for(tuple(self._entries), self._root.device, summed)

    def _launch(self, recipe: Recipe, by_row: bool) -> Array:
        shape, kernel = self._root.shape, recipe.kernel
        assert kernel is not None
        width = shape[-1] if by_row else math.prod(shape)
        result = kernel.run(self._arrays, self._numbers, shape, width)
        for journal in self._journals.values():
            journal[kernel.source] = recipe.name, recipe.device
        return result

    def _visit(self, operand: Operand) -> int:
        if not isinstance(operand, Formula):
            return self._read(*operand)
        operands = operand.operands
        if operand.array is not None:
            return self._read(operand.array, Layout.FULL)
        if id(operand) not in self._positions:
            inputs = tuple([self._visit(each) for each in operands])
            op, attrs = operand.op.primitive, []
            for name, number in operand.attrs.items():
                compiled_in = name == "exponent" or (name == "bias" and number == 0)
                attrs.append((name, number if compiled_in else None))
                if not compiled_in:
                    self._numbers.append(number)
            self._journals[id(operand.journal)] = operand.journal
            self._positions[id(operand)] = len(self._entries)
            self._entries.append((op, inputs, tuple(attrs), operand.dtype))
        return self._positions[id(operand)]

    def _read(self, array: Array, layout: Layout) -> int:
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self._entries)
            self._entries.append((layout, BY_NUMPY[array.dtype]))
            self._arrays.append(array)
            self._by_row |= layout is Layout.ROW or layout is Layout.COLUMN
        return self._positions[id(array)]
