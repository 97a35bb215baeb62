"""Sorting, searching and counting."""

from typing import Any

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.functions.arguments import Name, axis_of, method
from sot_notebook.engine.functions.creation import (
    arange,
    cast,
    ones_like,
)
from sot_notebook.engine.functions.indexing import as_rows, index_add, nonzero, take_along
from sot_notebook.engine.ops import indexing, ordering
from sot_notebook.engine.ops.dtypes import int32, int64
from sot_notebook.engine.ops.views import along, slice_

_sorted = indexing.gather.named("argsort")
_topk = indexing.gather.named("topk")


@method
def argsort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: Name = None
) -> Tensor:
    """Always stable."""
    if not x.ndim:
        return argsort(x.flatten(), axis).squeeze()
    return ordering.argsort(x, axis=axis_of("argsort", x, axis), descending=descending)


@method
def sort(
    x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False, name: Name = None
) -> Tensor:
    return take_along(_sorted, x, argsort(x, axis, descending), axis) if x.ndim else x.clone()


@method
def topk(
    x: Tensor,
    k: int,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: Name = None,
) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        value, index = topk(x.flatten(), k, axis)
        return value.squeeze(), index.squeeze()
    axis = axis_of("topk", x, -1 if axis is None else axis)
    if not 0 <= int(k) <= x.shape[axis]:
        raise ValueError(f"topk({describe(x)}): axis {axis} does not have {int(k)} elements")
    indices = slice_(argsort(x, axis, largest), region=along(axis, slice(int(k))))
    return take_along(_topk, x, indices, axis), indices


@method
def median(
    x: Tensor, axis: int | None = None, keepdim: bool = False, *, name: Name = None
) -> Tensor:
    """With an even count, the mean of the two in the middle."""
    if axis is None:
        return median(x.flatten(), 0).reshape([1] * x.ndim if keepdim else [])
    axis = axis_of("median", x, axis)
    middle = slice((x.shape[axis] - 1) // 2, x.shape[axis] // 2 + 1)
    centre = slice_(sort(x, axis), region=along(axis, middle)).mean(axis, keepdim)
    return centre.masked_fill(x.isnan().any(axis, keepdim), float("nan"))


@graph_op
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: Name = None,
) -> Tensor:
    if sorted_sequence.ndim != 1:
        raise ValueError(
            f"searchsorted needs a sequence with one axis, not {describe(sorted_sequence)}"
        )
    found = ordering.searchsorted(sorted_sequence, values, right=right)
    return cast(found, int32 if out_int32 else int64)


@method
def bucketize(
    x: Tensor,
    sorted_sequence: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: Name = None,
) -> Tensor:
    return searchsorted(sorted_sequence, x, out_int32, right)


@method
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    name: Name = None,
) -> Any:
    """The distinct elements, sorted, then whichever of the three were asked for."""
    flat = x.flatten()._alias()
    order = argsort(flat)
    ordered = flat[order]
    is_first = arange(x.size, device=x.place) == 0
    starts = nonzero((ordered != ordered.roll(1)) | is_first).flatten()
    values = ordered[starts]
    extras = [order[starts]] if return_index else []
    if return_inverse or return_counts:
        inverse = searchsorted(values, flat)
        extras += [inverse] if return_inverse else []
        extras += [bincount(inverse)] if return_counts else []
    return (values, *extras) if extras else values


@method
def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: Name = None
) -> Tensor:
    if (as_rows("bincount", x) < 0).any():
        raise ValueError("bincount: x must not hold negative numbers")
    amounts = ones_like(x, int64) if weights is None else weights
    bins = max(int(x.max()) + 1 if x.size else 0, minlength)
    return index_add(amounts.new_zeros([bins]), x, 0, amounts)
