"""Ops that collapse axes. `axes` is a sorted tuple of distinct, non-negative axes."""

import math
from collections.abc import Callable

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.arithmetic import only_where, where
from sot_notebook.engine.ops.table import Array, Shape, floating, primitive
from sot_notebook.engine.ops.views import broadcast, reshape

PIECE = 256
"""A sum of all elements adds up the sums of runs this long, as a fused kernel's threads do."""
_add_up: Callable[..., Array] = np.add.reduce


def kept_shape(shape: Shape, axes: Shape) -> Shape:
    """The shape of a reduction's result with `keepdim`."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def _aligned(reduced: Tensor, shape: Shape, axes: Shape) -> Tensor:
    return reshape(reduced, shape=kept_shape(shape, axes))


def _float_sum(x: Array, axes: Shape, keepdim: bool) -> Array:
    if x.size <= PIECE or len(axes) < x.ndim or not x.flags.c_contiguous:
        return _add_up(x, axes, None, None, keepdim)
    return sum_pieces(piece_sums(x), shape=(1,) * x.ndim * keepdim)


def piece_sums(x: Array) -> Array:
    """The sum of each run of `PIECE` elements of a dense array."""
    whole, flat = x.size // PIECE, x.reshape(-1)
    sums = flat[: whole * PIECE].reshape(whole, PIECE).sum(1)
    return np.append(sums, flat[whole * PIECE :].sum()) if x.size % PIECE else sums


def sum_pieces(sums: Array, *, shape: Shape) -> Array:
    return sums.sum(keepdims=True).reshape(shape)


@primitive("reduction")
def sum_(x: Array, *, axes: Shape, keepdim: bool) -> Array:
    if x.dtype.kind == "f":
        return _float_sum(x, axes, keepdim)
    return x.sum(axes, np.int64, keepdims=keepdim)


@sum_.derivative("x")
def sum_grad(grad: Tensor, x_shape: Shape, axes: Shape) -> Tensor:
    return broadcast(_aligned(grad, x_shape, axes), shape=x_shape)


@primitive("reduction", result=floating)
def mean(x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return _float_sum(x, axes, keepdim) / math.prod([x.shape[axis] for axis in axes])


@mean.derivative("x")
def mean_grad(grad: Tensor, x_shape: Shape, axes: Shape) -> Tensor:
    return sum_grad(grad / math.prod([x_shape[axis] for axis in axes]), x_shape, axes)


@primitive("reduction")
def prod(x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.prod(axes, x.dtype, keepdims=keepdim)


@prod.derivative("x")
def prod_grad(grad: Tensor, x: Tensor, axes: Shape) -> Tensor:
    # The product of the others, without dividing by a zero.
    zero = x == 0
    nonzero = where(zero, x.new_ones(x.shape), x)
    other_zeros = sum_(zero, axes=axes, keepdim=True) - zero.astype("int64")
    others = prod(nonzero, axes=axes, keepdim=True) / nonzero
    return only_where(other_zeros == 0, _aligned(grad, tuple(x.shape), axes) * others)


@primitive("reduction")
def max_(x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.max(axes, keepdims=keepdim)


@primitive("reduction")
def min_(x: Array, *, axes: Shape, keepdim: bool) -> Array:
    return x.min(axes, keepdims=keepdim)


@max_.derivative("x")
@min_.derivative("x")
def extreme_grad(grad: Tensor, x: Tensor, out: Tensor, axes: Shape) -> Tensor:
    shape = tuple(x.shape)
    winners = (x == _aligned(out, shape, axes)) | x.isnan()
    ties = sum_(winners, axes=axes, keepdim=True).astype(grad.dtype)
    return only_where(winners, _aligned(grad, shape, axes) / ties)


@primitive("reduction", result=floating)
def logsumexp(x: Array, *, axes: Shape, keepdim: bool) -> Array:
    peak = x.max(axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    total = np.log(np.exp(x - peak).sum(axes, keepdims=True)) + peak
    return total if keepdim else total.squeeze(axes)


@logsumexp.derivative("x")
def logsumexp_grad(grad: Tensor, x: Tensor, out: Tensor, axes: Shape) -> Tensor:
    shape = tuple(x.shape)
    return _aligned(grad, shape, axes) * (x - _aligned(out, shape, axes)).exp()


@primitive("reduction", result=floating)
def p_norm(x: Array, *, axes: Shape, keepdim: bool, p: float) -> Array:
    powers = x * x if p == 2 else np.abs(x) ** p
    return powers.sum(axes, keepdims=keepdim) ** (1 / p)


@p_norm.derivative("x")
def p_norm_grad(grad: Tensor, x: Tensor, out: Tensor, axes: Shape, p: float) -> Tensor:
    shape = tuple(x.shape)
    norm = _aligned(out, shape, axes)
    # At the origin, where the norm has no slope, zero is the conventional subgradient.
    ratio = x / where(norm == 0, norm.new_ones(norm.shape), norm)
    slope = ratio if p == 2 else only_where(x != 0, x.sign() * ratio.abs() ** (p - 1))
    return _aligned(grad, shape, axes) * slope


@primitive("reduction")
def argmax(x: Array, *, axis: int, keepdim: bool) -> Array:
    return x.argmax(axis, keepdims=keepdim).astype(np.int64, copy=False)


@primitive("reduction")
def argmin(x: Array, *, axis: int, keepdim: bool) -> Array:
    return x.argmin(axis, keepdims=keepdim).astype(np.int64, copy=False)


def sum_to(grad: Tensor, shape: Shape) -> Tensor:
    """Undo the broadcasting of an operand that had `shape`."""
    extra = grad.ndim - len(shape)
    if extra < 0:
        # An assigned value may have leading axes of size 1 that its destination lacks.
        return reshape(sum_to(grad, shape[-extra:]), shape=shape)
    if 1 not in shape:
        return sum_(grad, axes=tuple(range(extra)), keepdim=False)
    stretched = [extra + axis for axis, size in enumerate(shape) if size == 1]
    return reshape(sum_(grad, axes=(*range(extra), *stretched), keepdim=False), shape=shape)
