"""Filling, counting and random draws.

Random numbers come from Philox 4x32-10 (Salmon et al., 2011), with the seed as its key, and the
numbers of the draw and of the element as its counter. It has no state to undo.
"""

import math
from typing import Any

import numpy as np
from numba import cuda

from sot_notebook.engine.kernels.cuda.array import DeviceArray, empty
from sot_notebook.engine.kernels.cuda.copies import converted, filled, upload
from sot_notebook.engine.kernels.cuda.elementwise import compute
from sot_notebook.engine.kernels.cuda.runtime import Flat, Kernel, device_function
from sot_notebook.engine.kernels.cuda.table import implements
from sot_notebook.engine.kernels.cuda.views import select
from sot_notebook.engine.ops.creation import Key
from sot_notebook.engine.ops.dtypes import DType, float32, float64, int64
from sot_notebook.engine.ops.table import Array, Shape

_LOW, _WORD = np.uint64(0xFFFF_FFFF), np.uint64(32)
_FIRST_FACTOR, _SECOND_FACTOR = np.uint64(0xD251_1F53), np.uint64(0xCD9E_8D57)
_FIRST_BUMP, _SECOND_BUMP = np.uint64(0x9E37_79B9), np.uint64(0xBB67_AE85)
_BITS = 63


@implements("full")
def full(*, shape: Shape, value: float, dtype: DType) -> DeviceArray:
    return filled(shape, value, dtype)


@implements("to_tensor")
def to_tensor(*, data: Array, dtype: DType) -> DeviceArray:
    return upload(data.astype(dtype.numpy, copy=False))


@implements("arange")
def arange(*, start: float, step: float, count: int, dtype: DType) -> DeviceArray:
    exact = int64 if isinstance(start + step, int) else float64
    result, number = empty((count,), exact), exact.numpy.type
    _count.for_each(count, result.data, number(start), number(step))
    return converted(result, dtype)


def positions(x: DeviceArray, axis: int) -> DeviceArray:
    """Each element's position along `axis`, in a shape that broadcasts against `x`."""
    counted = arange(start=0, step=1, count=x.shape[axis], dtype=int64)
    return select(counted, region=(..., *[None] * (x.ndim - 1 - axis % x.ndim)))


@Kernel
def _count(count: int, out: Flat, start: Any, step: Any) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        out[index] = start + step * index


@implements("uniform")
def uniform(*, shape: Shape, dtype: DType, key: Key) -> DeviceArray:
    dtype, digits = (float64, 53) if dtype is float64 else (float32, 24)
    drawn = _draw(shape, key, digits)
    return compute(f"{dtype.name}({{drawn}}) * {2.0**-digits}", dtype, drawn=drawn)


@implements("gaussian")
def gaussian(*, shape: Shape, dtype: DType, key: Key) -> DeviceArray:
    """By the Box-Muller transform."""
    pairs = uniform(shape=(2, *shape), dtype=dtype, key=key)
    return compute(
        f"math.sqrt(-2 * math.log(1 - {{u}})) * math.cos({math.tau} * {{v}})",
        pairs.element,
        u=select(pairs, region=(0, ...)),
        v=select(pairs, region=(1, ...)),
    )


@implements("randint")
def randint(*, shape: Shape, low: int, high: int, key: Key) -> DeviceArray:
    if not 0 < high - low < 2**_BITS:
        raise ValueError(f"high must be above low by less than 2**63, not {high} and {low}")
    drawn = _draw(shape, key, _BITS)
    return compute("{low} + {drawn} % {span}", int64, low=low, drawn=drawn, span=high - low)


def _draw(shape: Shape, key: Key, digits: int) -> DeviceArray:
    """Integers of this many random binary digits."""
    result = empty(shape, int64)
    words = tuple(part >> shift & 0xFFFF_FFFF for part in key for shift in (0, 32))
    _random_bits.for_each(result.size, result.data, words, 64 - digits)
    return result


@Kernel
def _random_bits(count: int, out: Flat, words: Shape, unused: int) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        counter = index & 0xFFFF_FFFF, index >> 32, words[2], words[3]
        out[index] = np.int64(philox(counter, (words[0], words[1])) >> np.uint64(unused))


@device_function
def philox(counter: Shape, key: Shape) -> Any:
    """The first two of the four words that it gives, as one unsigned integer."""
    a, b = np.uint64(counter[0]), np.uint64(counter[1])
    c, d = np.uint64(counter[2]), np.uint64(counter[3])
    first_key, second_key = np.uint64(key[0]), np.uint64(key[1])
    for _ in range(10):
        left, right = a * _FIRST_FACTOR, c * _SECOND_FACTOR
        a, b = right >> _WORD ^ b ^ first_key, right & _LOW
        c, d = left >> _WORD ^ d ^ second_key, left & _LOW
        first_key, second_key = first_key + _FIRST_BUMP & _LOW, second_key + _SECOND_BUMP & _LOW
    return a << _WORD | b
