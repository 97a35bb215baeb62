"""Runs a fusion on the GPU.

One that reduces rows shares each row among some threads of a block. They go over the row once for
each reduction and once more to store, computing the elementwise steps again where another pass
needs them. Each thread adds up the same elements, and the threads combine in the same tree, as in
`folding`, so the fused sum is the unfused one.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numba import cuda

from sot_notebook.engine.kernels.cuda import folding, runtime
from sot_notebook.engine.kernels.cuda.array import DeviceArray, empty
from sot_notebook.engine.kernels.cuda.scalars import NAMES
from sot_notebook.engine.kernels.fusion import ROW_MAX, ROW_SQUARES, Fusion, is_reduction
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.scalar import Step, type_name
from sot_notebook.engine.ops.table import Array, Shape

_INDEXES = {Layout.FULL: "at", Layout.ROW: "column", Layout.COLUMN: "row", Layout.SINGLE: "0"}


class CudaKernel:
    def __init__(self, fusion: Fusion) -> None:
        self.source = _Writer(fusion).source()
        self._reduces_rows = fusion.reduces_rows
        self._number_types = [number.dtype.numpy.type for number in fusion.numbers()]
        self._results = fusion.results()
        names: dict[str, Any] = {**NAMES, "cuda": cuda, "__name__": __name__}
        names.update(add=folding.add, maximum=folding.maximum)
        exec(compile(self.source, "<CUDA kernel>", "exec"), names)
        self._kernel = runtime.Kernel(names["fused"])

    def run(
        self, shape: Shape, results: Sequence[Shape], numbers: Sequence[float], *arrays: Array
    ) -> list[Array]:
        outputs: list[DeviceArray] = [
            empty(result, dtype) if overwritten is None else arrays[overwritten]
            for result, (dtype, overwritten) in zip(results, self._results, strict=True)
        ]
        arguments = [each for array in (*arrays, *outputs) for each in (array.data, array.offset)]
        with np.errstate(over="ignore"):
            arguments += [kind(x) for kind, x in zip(self._number_types, numbers, strict=True)]
        rows, width = math.prod(shape[:-1]), shape[-1]
        if not self._reduces_rows:
            self._kernel.for_each(rows * width, width, *arguments)
            return outputs
        lanes, slots = folding.block_shape(rows, width, runs_are_near=True)
        blocks = runtime.ceil_div(rows, slots)
        self._kernel.launch((blocks,), (lanes * slots,), rows, width, lanes, slots, *arguments)
        return outputs


class _Writer:
    """Writes the CUDA source of a fusion."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion = fusion
        expression = fusion.expression
        self._per_element = fusion.per_element()
        self._lines = {
            value.name: f"{value.name} = {_element(value.name, layout)}"
            for value, layout in fusion.arrays()
        }
        self._steps = {step.result.name: step for step in expression.steps}
        self._lines.update(zip(self._steps, expression.lines(), strict=True))
        self._stores = [
            (value.name, layout, f"{_element(f'out{number}', layout)} = {value.name}")
            for number, (value, layout) in enumerate(
                zip(expression.outputs, fusion.writes, strict=True)
            )
        ]

    def source(self) -> str:
        fusion = self._fusion
        arrays = [value.name for value, _ in fusion.arrays()]
        arrays += (f"out{number}" for number in range(len(fusion.writes)))
        parameters = [f"{name}_{part}" for name in arrays for part in ("data", "offset")]
        parameters += (number.name for number in fusion.numbers())
        if fusion.reduces_rows:
            sizes, body = "rows, width, lanes, slots", self._by_row()
        else:
            sizes, body = "count, width", self._by_element()
        return "\n".join([f"def fused({sizes}, {', '.join(parameters)}):", *_indented(body), ""])

    def _by_element(self) -> Iterator[str]:
        yield "for at in range(cuda.grid(1), count, cuda.gridsize(1)):"
        if self._fusion.is_by_row:
            yield "    row, column = divmod(at, width)"
        yield from _indented([*self._lines.values(), *(line for _, _, line in self._stores)])

    def _by_row(self) -> Iterator[str]:
        reductions = [step for step in self._steps.values() if is_reduction(step)]
        for step in reductions:
            shared = f"cuda.shared.array({runtime.THREADS}, {type_name(step.result.dtype)})"
            yield f"{step.result.name}_shared = {shared}"
        yield "thread = cuda.threadIdx.x"
        yield "lane, row = thread % lanes, cuda.blockIdx.x * slots + thread // lanes"
        yield "# Every thread must reach each barrier, so those past the last row get no columns."
        yield "end = width if row < rows else 0"
        yield "row = min(row, rows - 1)"
        for name, line in self._lines.items():
            if name in self._steps and is_reduction(self._steps[name]):
                yield from self._reduction(self._steps[name])
            elif name not in self._per_element:
                yield line
        full = [(name, line) for name, layout, line in self._stores if layout is Layout.FULL]
        if full:
            yield from self._pass(*zip(*full, strict=True))
        for _, layout, line in self._stores:
            if layout is not Layout.FULL:
                yield from ("if end and lane == 0:", f"    {line}")

    def _reduction(self, step: Step) -> Iterator[str]:
        name, kind, (term,) = step.result.name, type_name(step.result.dtype), step.reads()
        combine, identity = ("maximum", "-math.inf") if step.template == ROW_MAX else ("add", "0")
        added = f"rounded_{kind}({term} * {term})" if step.template == ROW_SQUARES else term
        shared = f"{name}_shared"
        yield f"{name} = {kind}({identity})"
        yield from self._pass([term], [f"{name} = {combine}({name}, {added})"])
        yield f"{shared}[thread] = {name}"
        yield "half = lanes // 2"
        yield "while half > 0:"
        yield "    cuda.syncthreads()"
        yield "    if lane < half:"
        yield f"        {shared}[thread] = {combine}({shared}[thread], {shared}[thread + half])"
        yield "    half //= 2"
        yield "cuda.syncthreads()"
        yield f"{name} = {shared}[thread - lane]"

    def _pass(self, needed: Iterable[str], ending: Iterable[str]) -> Iterator[str]:
        """A loop over this thread's columns that computes `needed` and then runs `ending`."""
        names = set(needed)
        for name, step in reversed(self._steps.items()):
            if name in names and name in self._per_element:
                names.update(step.reads())
        lines = (line for name, line in self._lines.items() if name in names & self._per_element)
        yield "for column in range(lane, end, lanes):"
        yield from _indented(["at = row * width + column", *lines, *ending])


def _element(name: str, layout: Layout) -> str:
    return f"{name}_data[{name}_offset + {_INDEXES[layout]}]"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
