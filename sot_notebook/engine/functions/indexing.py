"""Gathering and scattering."""

from collections.abc import Sequence
from typing import Any

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Operand, Tensor, describe
from sot_notebook.engine.functions.arguments import Name, axis_of, method
from sot_notebook.engine.functions.creation import (
    arange,
    as_values,
    cast,
    to_tensor,
    zeros_like,
)
from sot_notebook.engine.ops import indexing, ordering
from sot_notebook.engine.ops.dtypes import bool_
from sot_notebook.engine.ops.table import Op

_index_select = indexing.gather.named("index_select")
_gather_nd = indexing.gather.named("gather_nd")
_take_along_axis = indexing.gather.named("take_along_axis")
_repeat_interleave = indexing.gather.named("repeat_interleave")
_put_along_axis = indexing.scatter.named("put_along_axis")
_scatter_nd_add = indexing.scatter.named("scatter_nd_add")
_index_add = indexing.scatter.named("index_add")
_index_put = indexing.scatter.named("index_put")


def _positions(action: str, index: Tensor) -> Tensor:
    if not isinstance(index, Tensor) or index.dtype.kind != "integer":
        given = describe(index) if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"{action} needs a tensor of integers as its index, not {given}")
    return index


def as_rows(action: str, index: Tensor) -> Tensor:
    """An index with at most one axis; Paddle also allows a column."""
    if _positions(action, index).ndim == 2 and index.shape[1] == 1:
        return index.flatten()
    if index.ndim > 1:
        raise ValueError(f"{action} needs an index with one axis, not {describe(index)}")
    return index


@method
def gather(x: Tensor, index: Tensor, axis: int | None = None, name: Name = None) -> Tensor:
    return indexing.gather(x, as_rows("gather", index), axis=axis_of("gather", x, axis or 0))


@method
def index_select(x: Tensor, index: Tensor, axis: int = 0, name: Name = None) -> Tensor:
    return _index_select(x, as_rows("index_select", index), axis=axis_of("index_select", x, axis))


@method
def gather_nd(x: Tensor, index: Tensor, name: Name = None) -> Tensor:
    return _gather_nd(x, *_positions("gather_nd", index).unbind(-1), axis=0)


def _coordinates(action: str, x: Tensor, index: Tensor, axis: int, broadcast: bool) -> list[Tensor]:
    """One index per axis of `x`: `index` for `axis`, and each element's own place for the rest."""
    if _positions(action, index).ndim != x.ndim:
        raise ValueError(f"{action}({describe(x)}, {describe(index)}): the numbers of axes differ")
    axis = axis_of(action, x, axis)
    return [
        index
        if i == axis
        else arange(size, device=x.place).reshape([size] + [1] * (x.ndim - 1 - i))
        for i, size in enumerate(x.shape if broadcast else index.shape)
    ]


def take_along(op: Op, x: Tensor, index: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    return op(x, *_coordinates(op.name, x, index, axis, broadcast), axis=0)


@method
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    return take_along(_take_along_axis, arr, indices, axis, broadcast)


@method
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    return take_along_axis(x, index, 1)


@method
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    *,
    broadcast: bool = True,
) -> Tensor:
    if reduce not in ("assign", "add"):
        raise ValueError(f"put_along_axis: reduce must be 'assign' or 'add', not {reduce!r}")
    coordinates = _coordinates("put_along_axis", arr, indices, axis, broadcast)
    return _put_along_axis(arr, as_values(values, arr), *coordinates, axis=0, add=reduce == "add")


@method
def scatter(
    x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True, name: Name = None
) -> Tensor:
    """Replace rows of `x`. Without `overwrite`, the updates for a repeated row are summed."""
    rows = as_rows("scatter", index)
    base = x if overwrite else indexing.scatter(x, as_values(0, x), rows, axis=0, add=False)
    return indexing.scatter(base, as_values(updates, x), rows, axis=0, add=not overwrite)


@method
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: Name = None) -> Tensor:
    coordinates = _positions("scatter_nd_add", index).unbind(-1)
    return _scatter_nd_add(x, as_values(updates, x), *coordinates, axis=0, add=True)


@graph_op
def scatter_nd(index: Tensor, updates: Tensor, shape: Sequence[int], name: Name = None) -> Tensor:
    return scatter_nd_add(updates.new_zeros(shape), index, updates)


@method
def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor, name: Name = None) -> Tensor:
    rows, axis = as_rows("index_add", index), axis_of("index_add", x, axis)
    return _index_add(x, as_values(value, x), rows, axis=axis, add=True)


@method
def index_put(
    x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool = False, name: Name = None
) -> Tensor:
    coordinates = [
        _positions("index_put", part)
        for index in indices
        for part in (nonzero(index).T if index.dtype is bool_ else [index])
    ]
    return _index_put(x, as_values(value, x), *coordinates, axis=0, add=accumulate)


@method
def masked_select(x: Tensor, mask: Tensor, name: Name = None) -> Tensor:
    shape = (zeros_like(x, bool_) | cast(mask, bool_)).shape
    return x.expand(shape)[cast(mask, bool_).expand(shape)]


@method
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    rows = ordering.nonzero(x)
    return tuple(rows.unbind(1)) if as_tuple else rows


@method
def repeat_interleave(
    x: Tensor, repeats: int | Tensor, axis: int | None = None, name: Name = None
) -> Tensor:
    x = x.flatten() if axis is None else x
    axis = axis_of("repeat_interleave", x, axis or 0)
    given = repeats if isinstance(repeats, Tensor) else to_tensor(repeats, "int64", x.place)
    counts = given.expand(x.shape[axis])
    if (counts < 0).any():
        raise ValueError("repeat_interleave: repeats must not be negative")
    slots = arange(counts.sum(), device=x.place)
    source = ordering.searchsorted(counts.cumsum(), slots, right=True)
    return _repeat_interleave(x, source, axis=axis)
