"""Sorts, searches and scans."""

from typing import Any

from numba import cuda

from sot_notebook.engine.kernels.cuda import folding
from sot_notebook.engine.kernels.cuda.array import DeviceArray, empty
from sot_notebook.engine.kernels.cuda.copies import converted, copy, dense, download
from sot_notebook.engine.kernels.cuda.creation import positions
from sot_notebook.engine.kernels.cuda.elementwise import compute
from sot_notebook.engine.kernels.cuda.folding import scan
from sot_notebook.engine.kernels.cuda.runtime import Flat, Kernel, device_function
from sot_notebook.engine.kernels.cuda.table import implements
from sot_notebook.engine.kernels.cuda.views import reshape
from sot_notebook.engine.ops.dtypes import bool_, int64
from sot_notebook.engine.ops.table import Shape


@implements("cumsum")
def cumsum(x: DeviceArray, *, axis: int) -> DeviceArray:
    return scan(x, axis, folding.add)


@implements("cumprod")
def cumprod(x: DeviceArray, *, axis: int) -> DeviceArray:
    return converted(scan(x, axis, folding.multiply), x.element)


@implements("first_true")
def first_true(x: DeviceArray, *, axis: int) -> DeviceArray:
    return compute("{x} and {seen} == 1", bool_, x=x, seen=cumsum(x, axis=axis))


@implements("nonzero")
def nonzero(x: DeviceArray) -> DeviceArray:
    """The host waits for the count, which is part of the result's shape."""
    ranks = cumsum(reshape(copy(x, bool_), shape=(x.size,)), axis=0)
    found = download(ranks.view((), (), x.size - 1)).item() if x.size else 0
    result = empty((found, x.ndim), int64)
    if x.ndim:
        _coordinates.for_each(x.size, ranks.data, x.shape, result.data)
    return result


@Kernel
def _coordinates(count: int, ranks: Flat, shape: Shape, out: Flat) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        row = ranks[index - 1] if index > 0 else 0
        if ranks[index] > row:
            rest = index
            for axis in range(len(shape) - 1, -1, -1):
                out[row * len(shape) + axis] = rest % shape[axis]
                rest //= shape[axis]


@device_function
def _less(a: Any, b: Any) -> bool:
    """With NaN as the largest value."""
    return bool(a < b or (b != b and a == a))


@device_function
def _count_before(
    keys: Flat, start: int, stop: int, key: Any, with_equals: bool, descending: bool
) -> int:
    """How many of the sorted `keys[start:stop]` go before `key`."""
    low, high = start, stop
    while low < high:
        middle = (low + high) >> 1
        below, above = _less(keys[middle], key), _less(key, keys[middle])
        before, after = (above, below) if descending else (below, above)
        if before or (with_equals and not after):
            low = middle + 1
        else:
            high = middle
    return low - start


@implements("searchsorted")
def searchsorted(edges: DeviceArray, values: DeviceArray, *, right: bool) -> DeviceArray:
    if edges.ndim != 1:
        raise ValueError("the sorted sequence must have one axis")
    edges, values, result = dense(edges), dense(values), empty(values.shape, int64)
    _search.for_each(result.size, edges.data, edges.size, values.data, int(right), result.data)
    return result


@Kernel
def _search(count: int, edges: Flat, length: int, values: Flat, right: int, out: Flat) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        out[index] = _count_before(edges, 0, length, values[index], right == 1, False)


@implements("argsort")
def argsort(x: DeviceArray, *, axis: int, descending: bool) -> DeviceArray:
    """A stable merge sort, with one launch for each doubling of the sorted runs."""
    axes = [*(other for other in range(x.ndim) if other != axis), axis]
    keys = dense(x.permuted(axes))
    order = copy(positions(keys, -1).broadcast(keys.shape))
    length, run = x.shape[axis], 1
    while run < length:
        merged, reordered = empty(keys.shape, keys.element), empty(keys.shape, int64)
        arrays = keys.data, order.data, merged.data, reordered.data
        _merge.for_each(keys.size, *arrays, length, run, int(descending))
        keys, order, run = merged, reordered, run * 2
    return order.permuted([axes.index(each) for each in range(x.ndim)])


@Kernel
def _merge(
    count: int,
    keys: Flat,
    order: Flat,
    merged: Flat,
    reordered: Flat,
    length: int,
    run: int,
    descending: int,
) -> None:
    """Each element finds its place by counting those in the other run that go before it."""
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        position = index % length
        row_end = index - position + length
        start = index - position % (2 * run)
        middle, stop = min(start + run, row_end), min(start + 2 * run, row_end)
        key, down = keys[index], descending == 1
        if index < middle:
            target = index + _count_before(keys, middle, stop, key, False, down)
        else:
            target = index - run + _count_before(keys, start, middle, key, True, down)
        merged[target] = key
        reordered[target] = order[index]
