"""Products, norms, diagonals and triangles."""

import math
from typing import Any

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.functions.arguments import Axes, Name, axes_of, axis_of, integers, method
from sot_notebook.engine.functions.creation import arange, as_operand, as_values
from sot_notebook.engine.ops import arithmetic, indexing, reductions
from sot_notebook.engine.ops.matmul import matmul as product

_tril, _triu = arithmetic.where.named("tril"), arithmetic.where.named("triu")


@method
def matmul(
    x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, name: Name = None
) -> Tensor:
    if not isinstance(x, Tensor) or not isinstance(y, Tensor) or (x.ndim > 1 and y.ndim > 1):
        return product(x, y, transpose_x=transpose_x, transpose_y=transpose_y)
    if not x.ndim or not y.ndim:
        raise ValueError(f"matmul({describe(x)}, {describe(y)}): both need at least one axis")
    if x.ndim == 1:
        row = matmul(x.unsqueeze(0), y, False, transpose_y)
        return row.squeeze(-1 if y.ndim == 1 else -2)
    return matmul(x, y.unsqueeze(1), transpose_x, False).squeeze(-1)


@method
def __matmul__(x: Tensor, y: Any) -> Tensor:
    return matmul(x, as_operand(y, x))


@method
def __rmatmul__(y: Tensor, x: Any) -> Tensor:
    return matmul(as_operand(x, y), y)


@method
def mm(input: Tensor, mat2: Tensor, name: Name = None) -> Tensor:
    return matmul(input, mat2)


@method
def bmm(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    if x.ndim != 3 or y.ndim != 3 or len(x) != len(y):
        raise ValueError(f"bmm({describe(x)}, {describe(y)}): both must be batches of one size")
    return matmul(x, y)


@method
def mv(x: Tensor, vec: Tensor, name: Name = None) -> Tensor:
    return matmul(x, vec)


@method
def addmm(
    input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0, name: Name = None
) -> Tensor:
    return input * beta + matmul(x, y) * alpha


@method
def dot(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """Of two vectors, or row by row of two matrices."""
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError(f"dot({describe(x)}, {describe(y)}): both need one shape, of 1 or 2 axes")
    return (x * y).sum(-1, x.dtype if x.dtype is y.dtype else None)


@method
def outer(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return x.reshape([-1, 1]) * y.flatten()


@method
def cross(x: Tensor, y: Tensor, axis: int = 9, name: Name = None) -> Tensor:
    """Paddle's default axis, 9, stands for the first one of size 3."""
    if axis == 9 and 3 in x.shape:
        axis = x.shape.index(3)
    if x.shape != y.shape or axis == 9 or x.shape[axis_of("cross", x, axis)] != 3:
        raise ValueError(
            f"cross({describe(x)}, {describe(y)}): both need one shape, with 3 along axis"
        )
    return (x * y.roll(-1, axis) - x.roll(-1, axis) * y).roll(-1, axis)


@method
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    *,
    name: Name = None,
) -> Tensor:
    """A vector norm over one axis or all elements; a matrix norm over two axes."""
    if p is None or p == "fro":
        return vector_norm(x, 2, axis, keepdim)
    pair = () if axis is None else integers(axis)
    if len(pair) < 2 and not isinstance(p, str):
        return vector_norm(x, p, axis, keepdim)
    if isinstance(p, str) or len(pair) != 2 or abs(p) not in (1, math.inf):
        raise ValueError(
            f"norm: p={p!r} over axis={axis} is not supported. A matrix takes 'fro', ±1 or ±inf"
        )
    sums = x.abs().sum(pair[0 if abs(p) == 1 else 1], keepdim=True)
    return sums.max(pair, keepdim) if p > 0 else sums.min(pair, keepdim)


@graph_op
def vector_norm(
    x: Tensor, p: float = 2.0, axis: Axes = None, keepdim: bool = False, name: Name = None
) -> Tensor:
    if math.isinf(p):
        return x.abs().max(axis, keepdim) if p > 0 else x.abs().min(axis, keepdim)
    if p == 0:
        return x.count_nonzero(axis, keepdim).astype(x.dtype)
    return reductions.p_norm(x, axes=axes_of("norm", x, axis), keepdim=keepdim, p=float(p))


@method
def dist(x: Tensor, y: Tensor, p: float = 2, name: Name = None) -> Tensor:
    return vector_norm(x - y, p)


@method
def cdist(x: Tensor, y: Tensor, p: float = 2.0, *, name: Name = None) -> Tensor:
    return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)


def _offsets(action: str, x: Tensor) -> Tensor:
    """For each element of a matrix, how far above the main diagonal it is."""
    if x.ndim < 2:
        raise ValueError(f"{action}({describe(x)}): it needs at least two axes")
    return arange(x.shape[-1], device=x.place) - arange(x.shape[-2], device=x.place).unsqueeze(1)


@method
def tril(x: Tensor, diagonal: int = 0, name: Name = None) -> Tensor:
    return _tril(_offsets("tril", x) <= diagonal, x, as_values(0, x))


@method
def triu(x: Tensor, diagonal: int = 0, name: Name = None) -> Tensor:
    return _triu(_offsets("triu", x) >= diagonal, x, as_values(0, x))


def _diagonal_positions(x: Tensor, count: int, offset: int) -> tuple[Tensor, Tensor]:
    steps = arange(count, device=x.place)
    return steps + max(-offset, 0), steps + max(offset, 0)


@method
def diagonal(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None
) -> Tensor:
    axes = [axis_of("diagonal", x, axis1), axis_of("diagonal", x, axis2)]
    last = x.moveaxis(axes, [-2, -1])
    count = min(last.shape[-2] + min(offset, 0), last.shape[-1] - max(offset, 0))
    return indexing.gather(last, *_diagonal_positions(x, count, offset), axis=x.ndim - 2)


@method
def diag(x: Tensor, offset: int = 0, padding_value: float = 0, name: Name = None) -> Tensor:
    """The diagonal of a matrix, or the matrix that has a vector as its diagonal."""
    if x.ndim not in (1, 2):
        raise ValueError(f"diag({describe(x)}): it needs one or two axes")
    if x.ndim == 2:
        return diagonal(x, offset)
    square = x.new_full([len(x) + abs(offset)] * 2, padding_value)
    return indexing.scatter(square, x, *_diagonal_positions(x, len(x), offset), axis=0, add=False)


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    *batch, count = input.shape
    squares = input.new_zeros([*batch, *[count + abs(offset)] * 2])
    positions = _diagonal_positions(input, count, offset)
    filled = indexing.scatter(squares, input, *positions, axis=len(batch), add=False)
    return filled.moveaxis([-2, -1], [dim1, dim2])


@method
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: Name = None) -> Tensor:
    return diagonal(x, offset, axis1, axis2).sum(-1, x.dtype)
