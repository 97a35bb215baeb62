"""The form of a fused computation, without its sizes and numbers, and when to compile it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, Protocol, TypeAlias

from sot_notebook.engine.core.devices import backend
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.scalar import Builder, Expression, Value
from sot_notebook.engine.kernels.terms import Term
from sot_notebook.engine.ops.dtypes import DType, float32
from sot_notebook.engine.ops.table import QUIET, Array, Op, Shape
from sot_notebook.support.faults import FaultGuard

Device: TypeAlias = Literal["cpu", "cuda"]
Input: TypeAlias = tuple[Layout, DType]
Step: TypeAlias = tuple[Op, tuple[int, ...], tuple[tuple[str, float | None], ...], DType]
"""An op, the entries that it reads, its attributes (None if given at each run), and its type."""
Journal: TypeAlias = dict[str, tuple[str, Device]]
"""The name and device of each kernel that has run for some piece of code, by its source."""

# Work is counted in passes over an element. It is never timed, so every run compiles the same.
WORK_BEFORE_ANY = 1 << 29
"""Importing numba takes a second or two, which a short program would not win back."""
WORK_BEFORE_EACH = 1 << 24

_work_done = 0


class Kernel(Protocol):
    source: str

    def run(
        self, arrays: Sequence[Array], numbers: Sequence[float], shape: Shape, width: int
    ) -> Array: ...


class Recipe:
    """Its entries are inputs and steps, each after those that it reads. The last is the result."""

    def __init__(self, entries: tuple[Input | Step, ...], device: Device, summed: bool) -> None:
        self.device: Device = device
        self.kernel: Kernel | None = None
        self._entries, self._summed = entries, summed
        steps = {position: entry for position, entry in enumerate(entries) if len(entry) == 4}
        names = [step[0].name for step in steps.values()] + ["sum"] * summed
        self.name = f"{len(names)} fused: {', '.join(dict.fromkeys(names))}"
        self._passes = sum(step[0].passes for step in steps.values()) + summed
        self._last_reader = {read: position for position, step in steps.items() for read in step[1]}
        self._work = 0
        # One pass cannot be made fewer.
        self._may_compile = self._passes > 1

    def is_ready(self, elements: int) -> bool:
        """Count one more run, and say whether there is a kernel for it."""
        global _work_done
        if self.kernel is None and self._may_compile:
            self._work += elements * self._passes
            _work_done += elements * self._passes
            if self._work > WORK_BEFORE_EACH and _work_done > WORK_BEFORE_ANY:
                self._compile()
        return self.kernel is not None

    def op_by_op(self, arrays: Sequence[Array], numbers: Sequence[float]) -> Array:
        """What eager ops would have done."""
        arrays_left, numbers_left = iter(arrays), iter(numbers)
        values: list[Array] = []
        for position, entry in enumerate(self._entries):
            if len(entry) == 2:
                values.append(next(arrays_left))
                continue
            op, reads, fixed, _ = entry
            attrs = {name: next(numbers_left) if to is None else to for name, to in fixed}
            inputs = [values[read] for read in reads]
            if self.device == "cpu":
                values.append(QUIET.copy().run(op.forward, *inputs, **attrs))
            else:
                values.append(QUIET.copy().run(backend().run, op, inputs, attrs))
            for read in reads:
                if self._last_reader[read] == position:
                    values[read] = None
        return values[-1]

    def _compile(self) -> None:
        expression, layouts = self._expression()
        with FaultGuard(self._give_up):
            if self.device == "cpu":
                from sot_notebook.engine.kernels.cpu.launcher import CpuKernel

                self.kernel = CpuKernel(expression, layouts, self._summed)
            else:
                from sot_notebook.engine.kernels.cuda.fused import CudaKernel

                self.kernel = CudaKernel(expression, layouts)

    def _give_up(self, fault: str) -> None:
        self._may_compile = False
        message = f"A kernel could not be compiled, so its ops run one by one: {fault}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _expression(self) -> tuple[Expression, list[Layout]]:
        builder, values, layouts = Builder(), list[Value](), []

        def take(layout: Layout, dtype: DType) -> Value:
            layouts.append(layout)
            return builder.input(dtype)

        for entry in self._entries:
            if len(entry) == 2:
                values.append(take(*entry))
                continue
            op, reads, fixed, dtype = entry
            inputs = [values[read] for read in reads]
            attrs = {name: take(Layout.NUMBER, dtype) if to is None else to for name, to in fixed}
            if self.device == "cpu" and dtype is float32 and op.curve:
                value = op.curve(Term(builder, inputs[0])).value
            else:
                value = builder.apply(op, inputs, attrs, dtype)
            if self.device == "cuda" and dtype.is_floating:
                value = builder.compute(f"rounded_{dtype.name}({{x}})", dtype, x=value)
            values.append(value)
        return builder.finish(values[-1]), layouts


recipe_for = lru_cache(maxsize=1024)(Recipe)
