"""What a plan is made of: steps, each one primitive from some values to another."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot_notebook.engine.core.dispatch import Route
from sot_notebook.engine.kernels.layouts import Layout, layout_of
from sot_notebook.engine.ops.dtypes import BY_NUMPY, DType
from sot_notebook.engine.ops.table import Array, Op, Shape


class Unplannable(Exception):
    """A graph has to run op by op. The message completes "op by op, because"."""


class OpRaised(Unplannable):
    """The traced call itself failed, which says nothing about later calls."""


@dataclass(eq=False, frozen=True, slots=True)
class Value:
    """Stands for an array, of which it knows everything but the elements."""

    shape: Shape
    strides: Shape
    """In elements."""
    dtype: DType
    on_gpu: bool

    @classmethod
    def of(cls, array: Array) -> Value:
        on_gpu = type(array) is not np.ndarray
        strides = tuple(stride // (1 if on_gpu else array.itemsize) for stride in array.strides)
        return cls(array.shape, strides, BY_NUMPY[array.dtype], on_gpu)

    def dense(self, shape: Shape | None = None, dtype: DType | None = None) -> Value:
        """A new value on the same device, laid out row by row."""
        shape = self.shape if shape is None else shape
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Value(shape, strides, dtype or self.dtype, self.on_gpu)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        return self.layout_in(self.shape) is Layout.FULL

    def layout_in(self, shape: Shape) -> Layout | None:
        """How a kernel over `shape` would read it, if it can."""
        return layout_of(self.shape, self.strides, shape)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


@dataclass(eq=False, frozen=True, slots=True)
class Step:
    """One primitive op, from its input values to its result."""

    op: Op
    inputs: tuple[Value, ...]
    attrs: Mapping[str, Any]
    result: Value
    route: Route
    draw: int | None = None
    """For a random op, which of the plan's draws from the generator gives its key."""


def needed(steps: Iterable[Step], wanted: Sequence[Value], given: Collection[Value]) -> list[Step]:
    """The steps that compute `wanted` from `given`, each as late as its first reader allows."""
    producers = {step.result: step for step in steps if step.result not in given}
    ordered: list[Step] = []
    unfinished = list(reversed(wanted))
    while unfinished:
        step = producers.get(unfinished[-1])
        if step and (missing := [value for value in step.inputs if value in producers]):
            unfinished += reversed(missing)
            continue
        unfinished.pop()
        if step:
            ordered.append(producers.pop(step.result))
    return ordered


def owners(steps: Iterable[Step]) -> dict[Value, Value]:
    """For each value that may be a view, the value that owns its memory."""
    found: dict[Value, Value] = {}
    for step in steps:
        if step.op.is_view:
            found[step.result] = found.get(step.inputs[0], step.inputs[0])
    return found
