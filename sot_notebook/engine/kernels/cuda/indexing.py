"""Reading and writing at positions held in tensors.

Indices are checked by a kernel that raises a flag, and the host waits for that flag. A bad index is
then an IndexError at its own line, as on the CPU, and never reaches memory.
"""

from collections.abc import Sequence

import numpy as np
from numba import cuda

from sot_notebook.engine.kernels.cuda.array import DeviceArray, empty, locate, walks
from sot_notebook.engine.kernels.cuda.copies import converted, copy, dense, download, filled, fitted
from sot_notebook.engine.kernels.cuda.elementwise import compute
from sot_notebook.engine.kernels.cuda.folding import accumulator
from sot_notebook.engine.kernels.cuda.runtime import Flat, Kernel
from sot_notebook.engine.kernels.cuda.table import implements
from sot_notebook.engine.ops.dtypes import int64
from sot_notebook.engine.ops.table import Shape


def first_outside(index: DeviceArray, lowest: int, bound: int) -> int | None:
    """The first element that is not in `range(lowest, bound)`."""
    index, flag = dense(index), filled((), 0, int64)
    _flag_outside.for_each(index.size, index.data, lowest, bound, flag.data)
    from_end = download(flag).item()
    return int(download(index.view((), (), index.size - from_end))) if from_end else None


@Kernel
def _flag_outside(count: int, indices: Flat, lowest: int, bound: int, flag: Flat) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        if not lowest <= np.int64(indices[index]) < bound:
            cuda.atomic.max(flag, 0, count - index)


def _check(x: DeviceArray, indices: Sequence[DeviceArray], first_axis: int) -> None:
    if first_axis + len(indices) > x.ndim:
        raise IndexError(f"too many indices for {x.ndim} axes")
    for axis, index in enumerate(indices, first_axis):
        if index.element.kind != "integer":
            raise IndexError(f"indices must be integers, not {index.element.name}")
        size = x.shape[axis]
        if (bad := first_outside(index, -size, size)) is not None:
            raise IndexError(f"index {bad} is out of bounds for axis {axis} with size {size}")


def _addressed(
    x: DeviceArray, indices: Sequence[DeviceArray], axis: int
) -> tuple[DeviceArray, DeviceArray]:
    """Two arrays in the shape of what is selected: `x` at index 0, and how far on each pick is."""
    try:
        np.broadcast_shapes(*[index.shape for index in indices])
    except ValueError as error:
        raise IndexError(*error.args) from None
    jumps: DeviceArray | int = 0
    for index, size, stride in zip(indices, x.shape[axis:], x.strides[axis:], strict=False):
        jumps = compute(
            "{before} + ({index} + {size} if {index} < 0 else {index}) * {stride}",
            int64,
            before=jumps,
            index=index,
            size=size,
            stride=stride,
        )
    assert isinstance(jumps, DeviceArray)
    rest = axis + len(indices)
    shape = (*x.shape[:axis], *jumps.shape, *x.shape[rest:])
    return (
        x.view(shape, (*x.strides[:axis], *[0] * jumps.ndim, *x.strides[rest:])),
        jumps.view(shape, (*[0] * axis, *jumps.strides, *[0] * (x.ndim - rest))),
    )


@implements("gather")
def gather(x: DeviceArray, *indices: DeviceArray, axis: int) -> DeviceArray:
    _check(x, indices, axis)
    return take(x, indices, axis)


def take(x: DeviceArray, indices: Sequence[DeviceArray], axis: int) -> DeviceArray:
    """`gather`, for indices that are known to be in bounds."""
    bases, jumps = _addressed(x, indices, axis)
    result = empty(bases.shape, x.element)
    shape, each_walk = walks(bases, jumps)
    _take.for_each(result.size, shape, x.data, jumps.data, result.data, *each_walk)
    return result


@implements("scatter")
def scatter(
    x: DeviceArray, values: DeviceArray, *indices: DeviceArray, axis: int, add: bool
) -> DeviceArray:
    """Values that go to one position are added, or stored, in no fixed order."""
    _check(x, indices, axis)
    # There are no atomics for the narrow integers.
    result = copy(x, accumulator(x.element) if add else x.element)
    bases, jumps = _addressed(result, indices, axis)
    values = fitted(converted(values, result.element), bases.shape)
    shape, each_walk = walks(bases, jumps, values)
    kernel = _add_at if add else _put
    kernel.for_each(bases.size, shape, result.data, jumps.data, values.data, *each_walk)
    return converted(result, x.element)


@Kernel
def _take(
    count: int, shape: Shape, x: Flat, jumps: Flat, out: Flat, x_walk: Shape, jump_walk: Shape
) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        out[index] = x[locate(index, shape, x_walk) + jumps[locate(index, shape, jump_walk)]]


@Kernel
def _put(
    count: int,
    shape: Shape,
    out: Flat,
    jumps: Flat,
    values: Flat,
    walk: Shape,
    jump_walk: Shape,
    value_walk: Shape,
) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        at = locate(index, shape, walk) + jumps[locate(index, shape, jump_walk)]
        out[at] = values[locate(index, shape, value_walk)]


@Kernel
def _add_at(
    count: int,
    shape: Shape,
    out: Flat,
    jumps: Flat,
    values: Flat,
    walk: Shape,
    jump_walk: Shape,
    value_walk: Shape,
) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        at = locate(index, shape, walk) + jumps[locate(index, shape, jump_walk)]
        cuda.atomic.add(out, at, values[locate(index, shape, value_walk)])
