"""Reading and writing at positions held in tensors.

The `indices` broadcast against each other and address consecutive axes from `axis` on, as in
NumPy's `x[:, i, j]`. Every indexing function is one of these two ops.
"""

import math

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.table import Array, Shape, primitive


@primitive("gather", widens=False)
def gather(x: Array, *indices: Array, axis: int) -> Array:
    if len(indices) == 1:
        return x.take(indices[0], axis)
    return x[(*[slice(None)] * axis, *indices)]


@gather.derivative("x")
def gather_grad(grad: Tensor, indices: tuple[Tensor, ...], x_shape: Shape, axis: int) -> Tensor:
    return scatter(grad.new_zeros(x_shape), grad, *indices, axis=axis, add=True)


@primitive("gather")
def scatter(x: Array, values: Array, *indices: Array, axis: int, add: bool) -> Array:
    """A copy of `x` with `values` added or stored at `indices`."""
    result = x.copy()
    key = (*[slice(None)] * axis, *indices)
    if not add:
        result[key] = values
        return result
    # `add.at` is many times faster with one flat index than with slices or several indices.
    flat = np.arange(math.prod(x.shape[: axis + len(indices)]))
    rows = flat.reshape(x.shape[: axis + len(indices)])[key]
    tail = x.shape[axis + len(indices) :]
    positions = np.add.outer(rows * math.prod(tail), np.arange(math.prod(tail)).reshape(tail))
    spread = np.broadcast_to(values, positions.shape)
    np.add.at(result.reshape(-1), positions.reshape(-1), spread.reshape(-1))
    return result


@scatter.derivative("x")
def scatter_base_grad(grad: Tensor, indices: tuple[Tensor, ...], axis: int, add: bool) -> Tensor:
    return grad if add else scatter(grad, grad.new_zeros([]), *indices, axis=axis, add=False)


@scatter.derivative("values")
def scatter_values_grad(grad: Tensor, indices: tuple[Tensor, ...], axis: int) -> Tensor:
    return gather(grad, *indices, axis=axis)
