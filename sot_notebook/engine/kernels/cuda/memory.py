"""Device memory, which is kept for reuse: the driver is slow to give it and waits to take it back.

Reuse needs no waiting, since a kernel that gets a buffer runs after those that had it before.
"""

import gc
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numba import cuda

from sot_notebook.engine.kernels.cuda.runtime import Flat
from sot_notebook.engine.ops.dtypes import DType

_OUT_OF_MEMORY = 2
"""The driver's error code."""
_spare: defaultdict[tuple[np.dtype[Any], int], list[Flat]] = defaultdict(list)


class Buffer:
    """Room for at least `count` elements, with anything in it."""

    __slots__ = ("__weakref__", "data")

    def __init__(self, count: int, dtype: DType) -> None:
        stored, capacity = stored_as(dtype), _rounded_up(count)
        shelf = _spare[stored, capacity]
        try:
            self.data = shelf.pop()
        except IndexError:
            self.data = _allocate(capacity, stored)
        # Not __del__: in a garbage cycle numba would free the memory before that could save it.
        weakref.finalize(self, shelf.append, self.data)


def stored_as(dtype: DType) -> np.dtype[Any]:
    """float16 and bfloat16 are kept as their bits."""
    return np.dtype(np.uint16) if dtype.is_half else dtype.numpy


def _rounded_up(count: int) -> int:
    """To one of eight sizes per doubling, so that tensors of nearly one size share buffers."""
    grain = 1 << max(count.bit_length() - 4, 0)
    return max(-(-count // grain) * grain, 1)


def _allocate(count: int, dtype: np.dtype[Any]) -> Flat:
    for _ in range(2):
        try:
            return cuda.device_array(count, dtype)
        except Exception as error:
            # numba has moved this error's class between releases. Its code is the driver's.
            if getattr(error, "code", None) != _OUT_OF_MEMORY:
                raise
        gc.collect()
        for shelf in list(_spare.values()):
            shelf.clear()
    raise MemoryError(f"The GPU has no room for another {count * dtype.itemsize:,} bytes")
