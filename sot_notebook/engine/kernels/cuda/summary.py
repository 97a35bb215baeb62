"""The scan for NaN and Inf. One pass over a tensor, and seven numbers go back to the host."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from sot_notebook.engine.kernels.cuda import folding, runtime, scalars
from sot_notebook.engine.kernels.cuda.array import DeviceArray, empty, locate, walks
from sot_notebook.engine.kernels.cuda.copies import download
from sot_notebook.engine.kernels.cuda.folding import fold_axes, maximum
from sot_notebook.engine.kernels.cuda.runtime import Flat, Kernel, ceil_div
from sot_notebook.engine.ops.dtypes import bfloat16, float16, float64
from sot_notebook.engine.ops.table import Shape

_PER_THREAD = 64
_UNPACK = {float16: scalars.unpack_float16, bfloat16: scalars.unpack_bfloat16}


class Summary(NamedTuple):
    """A tensor's counts and statistics. A NaN anywhere makes the last four NaN."""

    nans: int
    infs: int
    zeros: int
    total: float
    squares: float
    maximum: float
    minimum: float


def summarize(x: DeviceArray) -> Summary:
    shares = min(ceil_div(x.size, _PER_THREAD), runtime.BLOCKS * runtime.THREADS)
    sums, extremes = empty((5, shares), float64), empty((2, shares), float64)
    shape, (walk,) = walks(x)
    kernel = _scan(_UNPACK.get(x.element, np.float64))
    kernel.for_each(shares, x.data, x.size, shape, walk, sums.data, extremes.data)
    added, peaks = (
        fold_axes(sums, [1], folding.add, 0),
        fold_axes(extremes, [1], maximum, -math.inf),
    )
    nans, infs, zeros, total, squares = download(added).ravel().tolist()
    highest, negated_lowest = download(peaks).ravel().tolist()
    return Summary(int(nans), int(infs), int(zeros), total, squares, highest, -negated_lowest)


@cache
def _scan(unpack: Callable[[Any], Any]) -> Kernel:
    def summary(
        shares: int, x: Flat, count: int, shape: Shape, walk: Shape, sums: Flat, extremes: Flat
    ) -> None:
        for share in range(cuda.grid(1), shares, cuda.gridsize(1)):
            nans, infs, zeros, total, squares = 0, 0, 0, 0.0, 0.0
            highest, negated_lowest = -math.inf, -math.inf
            for index in range(share, count, shares):
                value = np.float64(unpack(x[locate(index, shape, walk)]))
                nans += math.isnan(value)
                infs += math.isinf(value)
                zeros += value == 0
                total += value
                squares += value * value
                highest, negated_lowest = maximum(highest, value), maximum(negated_lowest, -value)
            sums[share], sums[shares + share], sums[2 * shares + share] = nans, infs, zeros
            sums[3 * shares + share], sums[4 * shares + share] = total, squares
            extremes[share], extremes[shares + share] = highest, negated_lowest

    return Kernel(summary)
