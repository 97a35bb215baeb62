"""Ops in which an element depends on its place among the others: sorts and scans."""

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.arithmetic import only_where, where
from sot_notebook.engine.ops.table import Array, primitive


@primitive("sort")
def argsort(x: Array, *, axis: int, descending: bool) -> Array:
    """Stable in both directions. NaN counts as the largest value."""
    if not descending:
        return np.argsort(x, axis, kind="stable").astype(np.int64, copy=False)
    from_the_end = np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    return (x.shape[axis] - 1 - from_the_end).astype(np.int64, copy=False)


@primitive("sort")
def searchsorted(edges: Array, values: Array, *, right: bool) -> Array:
    return np.searchsorted(edges, values, "right" if right else "left").astype(np.int64)


@primitive("scan")
def nonzero(x: Array) -> Array:
    """One row of coordinates per element that is not zero."""
    return np.argwhere(x).astype(np.int64, copy=False)


@primitive("scan")
def cumsum(x: Array, *, axis: int) -> Array:
    return np.cumsum(x, axis, None if x.dtype.kind == "f" else np.int64)


@cumsum.derivative("x")
def cumsum_grad(grad: Tensor, axis: int) -> Tensor:
    return cumsum(grad.flip(axis), axis=axis).flip(axis)


@primitive("scan")
def cumprod(x: Array, *, axis: int) -> Array:
    return np.cumprod(x, axis, x.dtype)


@cumprod.derivative("x")
def cumprod_grad(grad: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    # Before a row's first zero, divide it out. At that zero, redo the product with a 1 in its
    # place. After it, every product still holds the zero, so the slope is zero.
    zero, one = x == 0, x.new_ones(x.shape)
    zeros_so_far = cumsum(zero, axis=axis)
    first = zero & (zeros_so_far == 1)
    before = cumsum_grad(grad * out, axis) / where(zero, one, x)
    at = cumsum_grad(grad * cumprod(where(first, one, x), axis=axis), axis)
    return where(first, at, only_where(zeros_so_far == 0, before))
