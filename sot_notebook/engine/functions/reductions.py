"""Sums, extremes and statistics over axes, and running sums and products."""

import math

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Axes, Name, axes_of, axis_of, method
from sot_notebook.engine.functions.creation import cast
from sot_notebook.engine.ops import ordering, reductions
from sot_notebook.engine.ops.dtypes import DTypeLike, bool_
from sot_notebook.engine.ops.table import Op, floating


def _reduce(op: Op, x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    return op(x, axes=axes_of(op.name, x, axis), keepdim=keepdim)


def _converted(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return x if dtype is None else cast(x, dtype)


@method
def sum(
    x: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: Name = None,
) -> Tensor:
    if dtype is not None:
        return cast(sum(cast(x, dtype), axis, keepdim=keepdim), dtype)
    return reductions.sum_(x, axes=axes_of("sum", x, axis), keepdim=keepdim)


@method
def mean(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return _reduce(reductions.mean, x, axis, keepdim)


@method
def prod(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    name: Name = None,
) -> Tensor:
    return _reduce(reductions.prod, _converted(x, dtype), axis, keepdim)


@method
def max(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return _reduce(reductions.max_, x, axis, keepdim)


@method
def min(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return _reduce(reductions.min_, x, axis, keepdim)


_amax, _amin = reductions.max_.named("amax"), reductions.min_.named("amin")


@method
def amax(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return _reduce(_amax, x, axis, keepdim)


@method
def amin(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return _reduce(_amin, x, axis, keepdim)


@method
def logsumexp(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return _reduce(reductions.logsumexp, x, axis, keepdim)


@method
def count_nonzero(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return sum(cast(x, bool_), axis, keepdim=keepdim)


@method
def any(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return count_nonzero(x, axis, keepdim) != 0


@method
def all(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return count_nonzero(~cast(x, bool_), axis, keepdim) == 0


@method
def nansum(
    x: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: Name = None,
) -> Tensor:
    return sum(x.masked_fill(x.isnan(), 0), axis, dtype, keepdim)


@method
def nanmean(x: Tensor, axis: Axes = None, keepdim: bool = False, name: Name = None) -> Tensor:
    return nansum(x, axis, keepdim=keepdim) / sum(~x.isnan(), axis, x.dtype, keepdim)


@method
def var(
    x: Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False, name: Name = None
) -> Tensor:
    count = math.prod(x.shape[position] for position in axes_of("var", x, axis))
    x = cast(x, floating(x.dtype))
    deviation = x - mean(x, axis, keepdim=True)
    # From the mean, not the sum, which would overflow float16 sooner than the variance does.
    biased = mean(deviation * deviation, axis, keepdim)
    return biased * (count / (count - 1) if count > 1 else math.nan) if unbiased else biased


@method
def std(
    x: Tensor, axis: Axes = None, unbiased: bool = True, keepdim: bool = False, name: Name = None
) -> Tensor:
    return var(x, axis, unbiased, keepdim).sqrt()


def _position_of(op: Op, x: Tensor, axis: int | None, keepdim: bool, dtype: DTypeLike) -> Tensor:
    if axis is not None and x.ndim:
        return cast(op(x, axis=axis_of(op.name, x, axis), keepdim=keepdim), dtype)
    flat = cast(op(x.flatten(), axis=0, keepdim=False), dtype)
    return flat.reshape([1] * x.ndim) if keepdim else flat


@method
def argmax(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: Name = None,
) -> Tensor:
    return _position_of(reductions.argmax, x, axis, keepdim, dtype)


@method
def argmin(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: Name = None,
) -> Tensor:
    return _position_of(reductions.argmin, x, axis, keepdim, dtype)


def _scan(op: Op, x: Tensor, axis: int | None, dtype: DTypeLike | None) -> Tensor:
    if axis is not None and not x.ndim:
        return _scan(op, x.flatten(), axis, dtype).squeeze()
    x = _converted(x.flatten() if axis is None else x, dtype)
    return _converted(op(x, axis=axis_of(op.name, x, axis or 0)), dtype)


@method
def cumsum(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: Name = None
) -> Tensor:
    return _scan(ordering.cumsum, x, axis, dtype)


@method
def cumprod(
    x: Tensor, dim: int | None = None, *, dtype: DTypeLike | None = None, name: Name = None
) -> Tensor:
    return _scan(ordering.cumprod, x, dim, dtype)
