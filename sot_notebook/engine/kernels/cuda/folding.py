"""The two kernels that combine many elements with one operation: a reduction and a scan.

Neither uses atomics, so a sum is the same at every run.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

from numba import cuda

from sot_notebook.engine.kernels.cuda import runtime
from sot_notebook.engine.kernels.cuda.array import DeviceArray, empty, locate, walks
from sot_notebook.engine.kernels.cuda.copies import dense
from sot_notebook.engine.kernels.cuda.runtime import (
    THREADS,
    Flat,
    Kernel,
    ceil_div,
    device_function,
)
from sot_notebook.engine.ops.dtypes import DType, int64
from sot_notebook.engine.ops.table import Shape

Combine: TypeAlias = Callable[[Any, Any], Any]

_LEAST_PER_THREAD = 4
_SPLIT_PAST = 16
"""Elements per thread, past which a row is shared among blocks if too few are busy."""
_CHUNK = 32
"""How many elements one thread scans."""


@device_function
def add(a: Any, b: Any) -> Any:
    return a + b


@device_function
def multiply(a: Any, b: Any) -> Any:
    return a * b


@device_function
def maximum(a: Any, b: Any) -> Any:
    return a if a > b or a != a else b


@device_function
def minimum(a: Any, b: Any) -> Any:
    return a if a < b or a != a else b


def accumulator(dtype: DType) -> DType:
    return dtype if dtype.is_floating else int64


def fold_axes(
    x: DeviceArray, axes: Sequence[int], combine: Combine, identity: float
) -> DeviceArray:
    """Combine along `axes`, which are kept with size 1. The result's type is `accumulator`."""
    dtype = accumulator(x.element)
    result = empty([1 if axis in axes else size for axis, size in enumerate(x.shape)], dtype)
    firsts = x.permuted([axis for axis in range(x.ndim) if axis not in axes])
    run = x.permuted(axes)
    if firsts.size == 0:
        return result
    row_shape, (row_walk,) = walks(firsts)
    run_shape, (run_walk,) = walks(run)
    runs_are_near = firsts.size == 1 or abs(run_walk[-1]) <= abs(row_walk[-1])
    lanes, slots = block_shape(firsts.size, run.size, runs_are_near)
    blocks = ceil_div(firsts.size, slots)
    parts = max(min(run.size // (lanes * _SPLIT_PAST), runtime.BLOCKS // 4 // blocks), 1)
    partial = result if parts == 1 else empty((firsts.size, parts), dtype)
    _reduction(combine, dtype).launch(
        (blocks, parts),
        (lanes * slots,),
        *(x.data, partial.data, dtype.numpy.type(identity)),
        *(firsts.size, row_shape, row_walk, run.size, run_shape, (0, *run_walk[1:])),
        *(lanes, slots, *((1, lanes) if runs_are_near else (slots, 1))),
    )
    if parts == 1:
        return result
    return fold_axes(partial, [1], combine, identity).view(result.shape, result.strides)


def block_shape(rows: int, length: int, runs_are_near: bool) -> tuple[int, int]:
    """How many threads share a row (a power of two), and how many rows share a block."""
    # Neighbouring threads should read neighbouring elements, so rows that interleave go together.
    together = 1 if runs_are_near else min(rows, 32)
    most = max(min(length // _LEAST_PER_THREAD, runtime.THREADS // together), 1)
    lanes = 1 << most.bit_length() - 1
    return lanes, min(rows, runtime.THREADS // lanes)


@cache
def _reduction(combine: Combine, dtype: DType) -> Kernel:
    number = dtype.numpy.type

    def reduction(
        x: Flat,
        out: Flat,
        identity: Any,
        rows: int,
        row_shape: Shape,
        row_walk: Shape,
        length: int,
        run_shape: Shape,
        run_walk: Shape,
        lanes: int,
        slots: int,
        lane_step: int,
        slot_step: int,
    ) -> None:
        totals = cuda.shared.array(THREADS, number)
        thread, part, parts = cuda.threadIdx.x, cuda.blockIdx.y, cuda.gridDim.y
        lane = thread // lane_step % lanes
        row = cuda.blockIdx.x * slots + thread // slot_step % slots
        total = identity
        if row < rows:
            first = locate(row, row_shape, row_walk)
            for index in range(part * lanes + lane, length, parts * lanes):
                total = combine(total, number(x[first + locate(index, run_shape, run_walk)]))
        totals[thread] = total
        # Every thread must reach each barrier, so those past the last row carry the identity.
        half = lanes // 2
        while half > 0:
            cuda.syncthreads()
            if lane < half:
                totals[thread] = combine(totals[thread], totals[thread + half * lane_step])
            half //= 2
        if row < rows and lane == 0:
            out[row * parts + part] = totals[thread]

    return Kernel(reduction)


def scan(x: DeviceArray, axis: int, combine: Combine) -> DeviceArray:
    """Running totals, in the `accumulator` type: within chunks, and then from chunk to chunk."""
    x, dtype = dense(x), accumulator(x.element)
    result = empty(x.shape, dtype)
    if result.size == 0:
        return result
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    chunks = ceil_div(length, _CHUNK)
    totals = empty((math.prod(x.shape[:axis]), chunks, inner), dtype)
    within, across = _scans(combine, dtype)
    within.for_each(totals.size, x.data, result.data, totals.data, length, chunks, inner)
    if chunks > 1:
        carried = scan(totals, 1, combine)
        across.for_each(result.size, result.data, carried.data, length, chunks, inner)
    return result


@cache
def _scans(combine: Combine, dtype: DType) -> tuple[Kernel, Kernel]:
    number = dtype.numpy.type

    def scan_chunks(
        count: int, x: Flat, out: Flat, totals: Flat, length: int, chunks: int, inner: int
    ) -> None:
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            row, chunk = divmod(index // inner, chunks)
            at = (row * length + chunk * _CHUNK) * inner + index % inner
            total = number(x[at])
            out[at] = total
            for _ in range(1, min(_CHUNK, length - chunk * _CHUNK)):
                at += inner
                total = combine(total, number(x[at]))
                out[at] = total
            totals[index] = total

    def carry_chunks(
        count: int, out: Flat, carried: Flat, length: int, chunks: int, inner: int
    ) -> None:
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            row, position = divmod(index // inner, length)
            if position >= _CHUNK:
                before = (row * chunks + position // _CHUNK - 1) * inner + index % inner
                out[index] = combine(carried[before], out[index])

    return Kernel(scan_chunks), Kernel(carry_chunks)
