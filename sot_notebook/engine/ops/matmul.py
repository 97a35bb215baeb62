"""The batched matrix product."""

import math

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.table import Array, Shape, primitive, same
from sot_notebook.engine.ops.views import reshape


@primitive("matmul", result=same)
def matmul(x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Array:
    """Both operands have at least two axes; leading axes broadcast."""
    x, y = x.mT if transpose_x else x, y.mT if transpose_y else y
    if x.shape[-1] != y.shape[-2]:
        raise ValueError(f"x has {x.shape[-1]} columns but y has {y.shape[-2]} rows")
    if x.ndim > 2 and y.ndim == 2:
        # One large product is faster than NumPy's loop over the batch.
        return np.matmul(x.reshape(_folded(x.shape)), y).reshape(*x.shape[:-1], y.shape[1])
    return np.matmul(x, y)


@matmul.derivative("x")
def matmul_left_grad(grad: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    if transpose_x:
        return matmul(y, grad, transpose_x=transpose_y, transpose_y=True)
    return matmul(grad, y, transpose_x=False, transpose_y=not transpose_y)


@matmul.derivative("y")
def matmul_right_grad(
    grad: Tensor, x: Tensor, y_shape: Shape, transpose_x: bool, transpose_y: bool
) -> Tensor:
    if len(y_shape) == 2 and x.ndim > 2 and not transpose_x:
        # Folding the batch into the rows sums over it without a matrix per batch entry.
        x = reshape(x, shape=_folded(tuple(x.shape)))
        grad = reshape(grad, shape=_folded(tuple(grad.shape)))
    if transpose_y:
        return matmul(grad, x, transpose_x=True, transpose_y=transpose_x)
    return matmul(x, grad, transpose_x=not transpose_x, transpose_y=False)


def _folded(shape: Shape) -> Shape:
    return math.prod(shape[:-1]), shape[-1]
