"""The batched matrix product: tiles in shared memory, and 4 by 4 results in each thread."""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from sot_notebook.engine.kernels.cuda import runtime
from sot_notebook.engine.kernels.cuda.array import DeviceArray, empty, locate, walks
from sot_notebook.engine.kernels.cuda.copies import converted
from sot_notebook.engine.kernels.cuda.folding import accumulator
from sot_notebook.engine.kernels.cuda.runtime import Flat, Kernel, ceil_div, device_function
from sot_notebook.engine.kernels.cuda.table import implements
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.ops.table import Shape

_EACH = 4
_DEPTH = 16
# The spare column keeps threads that write down a column out of each other's memory banks.
_WIDTH = _EACH * math.isqrt(runtime.THREADS) + 1


@implements("matmul")
def matmul(x: DeviceArray, y: DeviceArray, *, transpose_x: bool, transpose_y: bool) -> DeviceArray:
    dtype = accumulator(x.element)
    # Each is turned so that the axis which is summed over comes last.
    left, right = (
        _turned(converted(x, dtype), transpose_x),
        _turned(converted(y, dtype), not transpose_y),
    )
    (rows, depth), (columns, other_depth) = left.shape[-2:], right.shape[-2:]
    if depth != other_depth:
        raise ValueError(f"x has {depth} columns but y has {other_depth} rows")
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    result = empty((*batch, rows, columns), dtype)
    if result.size:
        corners = [each.permuted(range(each.ndim - 2)).broadcast(batch) for each in (left, right)]
        batch_shape, (left_walk, right_walk) = walks(*corners)
        side = min(ceil_div(max(rows, columns), _EACH), math.isqrt(runtime.THREADS))
        down, across = ceil_div(rows, side * _EACH), ceil_div(columns, side * _EACH)
        # One axis for the grid: its other two stop at 65,535.
        _product(dtype).launch(
            (math.prod(batch) * down * across,),
            (side, side),
            *(left.data, left_walk, left.strides[-2:]),
            *(right.data, right_walk, right.strides[-2:]),
            *(result.data, batch_shape, (rows, columns, depth), (down, across)),
        )
    return converted(result, x.element)


def _turned(x: DeviceArray, swap: bool) -> DeviceArray:
    return x.permuted([*range(x.ndim - 2), -1, -2]) if swap else x


@device_function
def _stage(
    tile: Any, data: Flat, first: int, steps: Shape, lines: int, depth: int, thread: Shape
) -> None:
    """Copy a block of `data` to `tile[k, line]`, with neighbouring threads on nearby elements."""
    near, far, side = thread
    first_line, first_k = (far, near) if abs(steps[1]) <= abs(steps[0]) else (near, far)
    k = first_k
    while k < depth:
        line = first_line
        while line < lines:
            tile[k, line] = data[first + line * steps[0] + k * steps[1]]
            line += side
        k += side


@device_function
def _accumulate(sums: Any, x_tile: Any, y_tile: Any, depth: int, thread: Shape) -> None:
    """Past the matrix's edge the tiles hold anything, and so do those sums."""
    column, row, side = thread
    for k in range(depth):
        for i in range(_EACH):
            for j in range(_EACH):
                sums[i, j] += x_tile[k, row + i * side] * y_tile[k, column + j * side]


@cache
def _product(dtype: DType) -> Kernel:
    number = dtype.numpy.type

    def product(
        x: Flat,
        x_walk: Shape,
        x_steps: Shape,
        y: Flat,
        y_walk: Shape,
        y_steps: Shape,
        out: Flat,
        batch_shape: Shape,
        sizes: Shape,
        tiles: Shape,
    ) -> None:
        x_tile = cuda.shared.array((_DEPTH, _WIDTH), number)
        y_tile = cuda.shared.array((_DEPTH, _WIDTH), number)
        sums = cuda.local.array((_EACH, _EACH), number)
        for i in range(_EACH):
            for j in range(_EACH):
                sums[i, j] = 0
        rows, columns, depth = sizes
        side = cuda.blockDim.x
        thread = cuda.threadIdx.x, cuda.threadIdx.y, side
        matrix, tile = divmod(cuda.blockIdx.x, tiles[0] * tiles[1])
        top, left = tile // tiles[1] * side * _EACH, tile % tiles[1] * side * _EACH
        height, width = min(rows - top, side * _EACH), min(columns - left, side * _EACH)
        x_first = locate(matrix, batch_shape, x_walk) + top * x_steps[0]
        y_first = locate(matrix, batch_shape, y_walk) + left * y_steps[0]
        for start in range(0, depth, _DEPTH):
            deep = min(depth - start, _DEPTH)
            _stage(x_tile, x, x_first + start * x_steps[1], x_steps, height, deep, thread)
            _stage(y_tile, y, y_first + start * y_steps[1], y_steps, width, deep, thread)
            cuda.syncthreads()
            _accumulate(sums, x_tile, y_tile, deep, thread)
            cuda.syncthreads()
        for i in range(_EACH):
            for j in range(_EACH):
                row, column = thread[1] + i * side, thread[0] + j * side
                if row < height and column < width:
                    out[(matrix * rows + top + row) * columns + left + column] = sums[i, j]

    return Kernel(product)
