"""Strided views of one tensor, and the copies that put strided parts together."""

from types import EllipsisType
from typing import TypeAlias

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.arithmetic import unchanged_grad
from sot_notebook.engine.ops.table import Array, Shape, elementwise, primitive, same

Region: TypeAlias = tuple[int | slice | EllipsisType | None, ...]
"""A basic NumPy index. It holds one Ellipsis, so that it always selects an array."""


def along(axis: int, part: int | slice) -> Region:
    return (*[slice(None)] * axis, part, ...)


@primitive("view")
def reshape(x: Array, *, shape: Shape) -> Array:
    return x.reshape(shape)


@reshape.derivative("x")
def reshape_grad(grad: Tensor, x_shape: Shape) -> Tensor:
    return reshape(grad, shape=x_shape)


@primitive("view")
def transpose(x: Array, *, perm: Shape) -> Array:
    return x.transpose(perm)


@transpose.derivative("x")
def transpose_grad(grad: Tensor, perm: Shape) -> Tensor:
    return transpose(grad, perm=tuple(sorted(range(len(perm)), key=perm.__getitem__)))


@primitive("view")
def broadcast(x: Array, *, shape: Shape) -> Array:
    """Its elements share memory, so it must not reach the user, who might write to it."""
    if x.size == 1 and x.ndim <= len(shape):
        # The gradient of every loss is such a one, and this is a tenth of the general call.
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


@elementwise(kernel="{x}", result=None, widens=False, fuses=False)
def expand(x: Array, *, shape: Shape) -> Array:
    return np.broadcast_to(x, shape).copy()


broadcast.derivative("x")(unchanged_grad)
expand.derivative("x")(unchanged_grad)


@primitive("view")
def slice_(x: Array, *, region: Region) -> Array:
    return x[region]


@slice_.derivative("x")
def slice_grad(grad: Tensor, x_shape: Shape, region: Region) -> Tensor:
    return embed(grad, shape=x_shape, region=region, fill=0)


@primitive("gather", widens=False)
def embed(x: Array, *, shape: Shape, region: Region, fill: float) -> Array:
    """A tensor of `shape` that holds `x` in `region` and `fill` elsewhere."""
    result = np.zeros(shape, x.dtype) if fill == 0 else np.full(shape, fill, x.dtype)
    result[region] = x
    return result


@primitive("gather", widens=False)
def set_value(x: Array, values: Array, *, region: Region) -> Array:
    """A copy of `x` with `values` in `region`."""
    result = x.copy()
    result[region] = values
    return result


@embed.derivative("x")
@set_value.derivative("values")
def region_grad(grad: Tensor, region: Region) -> Tensor:
    return slice_(grad, region=region)


@set_value.derivative("x")
def outside_region_grad(grad: Tensor, region: Region) -> Tensor:
    return set_value(grad, grad.new_zeros([]), region=region)


@primitive("gather", result=same, widens=False)
def concat(*xs: Array, axis: int, starts: Shape) -> Array:
    """`starts` holds where each input begins along `axis`, and where the last one ends."""
    return np.concatenate(xs, axis)


@concat.derivative("xs")
def concat_grad(grad: Tensor, position: int, axis: int, starts: Shape) -> Tensor:
    return slice_(grad, region=along(axis, slice(starts[position], starts[position + 1])))
