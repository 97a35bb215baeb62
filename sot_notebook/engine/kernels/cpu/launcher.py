"""Runs a CPU kernel on arrays, on several threads when there is enough to do."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from struct import Struct

import numpy as np

from sot_notebook.engine.kernels.cpu import loops
from sot_notebook.engine.kernels.cpu.loader import load
from sot_notebook.engine.kernels.cpu.source import write
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.scalar import Expression
from sot_notebook.engine.ops.reductions import PIECE
from sot_notebook.engine.ops.table import Array, Shape

WORK_PER_THREAD = 1 << 19
"""With less, waking a thread, and taking a core from BLAS's waiting ones, costs what it gains."""
_WORK_OF_A_CALL = 3
"""Per element, where reading and writing it counts as one."""
_STEPS_PER_WORK = 16


class CpuKernel:
    def __init__(self, expression: Expression, layouts: Sequence[Layout], summed: bool) -> None:
        source = write(expression, layouts, summed)
        self.source = source.text
        self._loops = [loops.address(*loop) for loop in source.loops]
        self._function = load(source.text)
        self._dtype = expression.outputs[0].dtype.numpy
        self._summed = summed
        self._work = 1 + _WORK_OF_A_CALL * (len(source.loops) - summed)
        self._work += len(expression.steps) // _STEPS_PER_WORK
        numbers = layouts.count(Layout.NUMBER)
        self._pack_numbers = Struct(f"{numbers}d").pack
        self._pack_addresses = Struct(f"{len(layouts) - numbers + 1 + len(self._loops)}P").pack

    def run(
        self, arrays: Sequence[Array], numbers: Sequence[float], shape: Shape, width: int
    ) -> Array:
        """Compute `shape` as rows of `width`. A sum gives one element per piece instead."""
        size = math.prod(shape)
        pieces = size // width * -(-width // PIECE)
        result = np.empty(pieces if self._summed else shape, self._dtype)
        operands = [*arrays, result]
        threads = min(size * self._work // WORK_PER_THREAD, _thread_count())
        if threads < 2:
            self._compute(operands, numbers, width, 0, pieces)
            return result
        ends = [pieces * share // threads for share in range(threads + 1)]
        # Each task holds the arrays, which must outlive it if the wait below is interrupted.
        tasks = [
            _pool().submit(self._compute, operands, numbers, width, first, last)
            for first, last in pairwise(ends[1:])
        ]
        self._compute(operands, numbers, width, 0, ends[1])
        for task in tasks:
            task.result()
        return result

    def _compute(
        self, operands: Sequence[Array], numbers: Sequence[float], width: int, first: int, last: int
    ) -> None:
        addresses = self._pack_addresses(*map(id, operands), *self._loops)
        self._function(addresses, self._pack_numbers(*numbers), width, first, last)


@cache
def _thread_count() -> int:
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    if chosen.isdecimal():
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_thread_count() - 1, "sot_notebook kernel")


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool, but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
