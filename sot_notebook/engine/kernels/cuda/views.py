"""Views, which run no kernel, and the ops that are copies between views."""

import math
from collections.abc import Sequence

import numpy as np

from sot_notebook.engine.kernels.cuda.array import DeviceArray, dense_strides, empty, walks
from sot_notebook.engine.kernels.cuda.copies import copy, download, filled, write
from sot_notebook.engine.kernels.cuda.elementwise import launch_into, one_step
from sot_notebook.engine.kernels.cuda.table import implements
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.ops.table import Array, Shape
from sot_notebook.engine.ops.views import Region, along
from sot_notebook.engine.ops.windows import Window

implements("memcpy_d2h")(download)


@implements("memcpy_h2d")
def arrived(x: DeviceArray) -> DeviceArray:
    """The op that moves a tensor to the GPU. Like any input, it has been copied by now."""
    return x


@implements("assign", "cast")
def cast(x: DeviceArray, *, dtype: DType | None = None) -> DeviceArray:
    return copy(x, dtype)


def _outline(x: DeviceArray) -> Array:
    """A host array of this shape that takes no memory, on which NumPy can check an argument."""
    return np.broadcast_to(False, x.shape)


@implements("reshape")
def reshape(x: DeviceArray, *, shape: Sequence[int]) -> DeviceArray:
    """A view wherever NumPy's is, so that a write reaches the same tensors on both devices."""
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        shape = _outline(x).reshape(shape).shape
    strides = _strides_for(x, shape) if x.size else dense_strides(shape)
    return copy(x).view(shape, dense_strides(shape)) if strides is None else x.view(shape, strides)


def _strides_for(x: DeviceArray, shape: Sequence[int]) -> Sequence[int] | None:
    """None unless each new axis lies within one evenly spaced run of `x`."""
    sizes, (walk,) = walks(x)
    runs, strides = list(zip(sizes, walk[1:], strict=True)), []
    left, stride = 1, 1
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return strides[::-1]


@implements("transpose")
def transpose(x: DeviceArray, *, perm: Shape) -> DeviceArray:
    _outline(x).transpose(perm)
    return x.permuted(perm)


@implements("broadcast")
def broadcast(x: DeviceArray, *, shape: Shape) -> DeviceArray:
    return x.broadcast(tuple(shape))


@implements("expand")
def expand(x: DeviceArray, *, shape: Shape) -> DeviceArray:
    return copy(x.broadcast(tuple(shape)))


@implements("slice")
def select(x: DeviceArray, *, region: Region) -> DeviceArray:
    shape = _outline(x)[region].shape
    spanned = x.ndim - sum(part is not None and part is not ... for part in region)
    axes, strides, skip = zip(x.shape, x.strides, strict=True), [], 0
    for part in region:
        if part is None:
            strides.append(0)
        elif part is ...:
            strides += [next(axes)[1] for _ in range(spanned)]
        else:
            size, stride = next(axes)
            if isinstance(part, slice):
                first, _, step = part.indices(size)
                strides.append(stride * step)
            else:
                first = int(part) % size
            skip += first * stride
    return x.view(shape, strides, skip)


@implements("embed")
def embed(x: DeviceArray, *, shape: Shape, region: Region, fill: float) -> DeviceArray:
    result = filled(shape, fill, x.element)
    write(select(result, region=region), x)
    return result


@implements("set_value")
def set_value(x: DeviceArray, values: DeviceArray, *, region: Region) -> DeviceArray:
    result = copy(x)
    write(select(result, region=region), values)
    return result


@implements("concat")
def concat(*xs: DeviceArray, axis: int, starts: Shape) -> DeviceArray:
    others = {(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in xs}
    if len(others) > 1:
        raise ValueError(f"the shapes must match on every axis but {axis}")
    ((_, before, after),) = others
    result = empty((*before, starts[-1], *after), xs[0].element)
    for x, start, stop in zip(xs, starts, starts[1:], strict=False):
        write(select(result, region=along(axis, slice(start, stop))), x)
    return result


@implements("unfold")
def unfold(x: DeviceArray, *, window: Window) -> DeviceArray:
    positions, steps = window.positions(x.shape[2:]), x.strides[2:]
    within = [step * gap for step, gap in zip(steps, window.dilation, strict=True)]
    between = [step * stride for step, stride in zip(steps, window.stride, strict=True)]
    patches = x.view((*x.shape[:2], *window.size, *positions), (*x.strides[:2], *within, *between))
    return reshape(copy(patches), shape=(*x.shape[:2], math.prod(window.size), *positions))


@implements("fold")
def fold(x: DeviceArray, *, window: Window, space: Shape) -> DeviceArray:
    # A launch per element of the window: windows overlap, and atomics would add in any order.
    result = filled((*x.shape[:2], *space), 0, x.element)
    addition = one_step("{x} + {y}", x.element, ("x", "y"), (x.element, x.element))
    for element, tap in enumerate(window.taps(space)):
        covered = select(result, region=(..., *tap))
        launch_into([covered], addition, [covered, select(x, region=along(2, element))])
    return result
