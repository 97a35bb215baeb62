"""Reads a contiguous CPU tensor where it lies, which takes no op, no copy and no export."""

import math
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from sot_notebook.diagnosis.events import Array


def norm_at(address: int, size: int, dtype: str) -> float:
    """The norm of `size` elements. The caller must hold the tensor that they belong to."""
    values = _view(address, size, dtype)
    return math.sqrt(np.vdot(values, values))  # `dot` would warn the user of an overflow.


@lru_cache(maxsize=1024)
def _view(address: int, size: int, dtype: str) -> Array:
    """It owns no memory, so it can wait here for the next tensor with the same address."""
    if not size:
        return np.empty(0, dtype)
    if not address:
        raise ValueError("the tensor has no memory")
    layout = {"data": (address, True), "shape": (size,), "typestr": np.dtype(dtype).str}
    return np.asarray(SimpleNamespace(__array_interface__=layout | {"version": 3}))
