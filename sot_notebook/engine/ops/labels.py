"""Ops that take class labels or token ids. Unlike an index, a label may not be negative."""

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.activations import where_positive
from sot_notebook.engine.ops.indexing import gather_grad
from sot_notebook.engine.ops.normalizing import log_softmax, softmax, softmax_grad
from sot_notebook.engine.ops.table import Array, Shape, primitive
from sot_notebook.engine.ops.views import reshape


@primitive("gather", widens=False)
def embedding(weight: Array, ids: Array) -> Array:
    return weight.take(_checked(ids, len(weight)), 0)


@embedding.derivative("weight")
def embedding_grad(grad: Tensor, ids: Tensor, weight_shape: Shape) -> Tensor:
    return gather_grad(grad, (ids,), weight_shape, 0)


@primitive("gather")
def one_hot(labels: Array, *, classes: int, ignored: int | None) -> Array:
    """Truth values on a new last axis, none of them set for the `ignored` label."""
    kept = labels != ignored
    _checked(labels * kept, classes)
    return (labels[..., None] == np.arange(classes)) & kept[..., None]


@primitive("gather")
def nll_loss(x: Array, labels: Array, *, ignored: int) -> Array:
    """Minus the labelled entry of each row of a matrix; zero for the `ignored` label."""
    if _all_count(labels, x.shape[1], ignored):
        return -x[np.arange(len(x)), labels]
    kept = labels != ignored
    return np.where(kept, -x[np.arange(len(x)), _checked(labels * kept, x.shape[1])], 0)


@nll_loss.derivative("x")
def nll_loss_grad(grad: Tensor, labels: Tensor, x_shape: Shape, ignored: int) -> Tensor:
    return where_positive(-_column(grad), one_hot(labels, classes=x_shape[1], ignored=ignored))


@primitive("reduction")
def cross_entropy_with_softmax(x: Array, labels: Array, *, ignored: int) -> Array:
    return nll_loss.forward(log_softmax.forward(x, axis=1), labels, ignored=ignored)


@cross_entropy_with_softmax.derivative("x")
def cross_entropy_grad(grad: Tensor, x: Tensor, labels: Tensor, ignored: int) -> Tensor:
    return cross_entropy_slope(x, labels, ignored=ignored) * _column(grad)


@primitive("reduction")
def cross_entropy_slope(x: Array, labels: Array, *, ignored: int) -> Array:
    """The softmax less one at each label; zero in the rows of the `ignored` label."""
    slope = softmax.forward(x, axis=1)
    if _all_count(labels, x.shape[1], ignored):
        slope[np.arange(len(x)), labels] -= 1
        return slope
    kept = labels != ignored
    slope[np.arange(len(x)), labels * kept] -= 1
    slope[~kept] = 0
    return slope


@cross_entropy_slope.derivative("x")
def cross_entropy_slope_grad(grad: Tensor, x: Tensor, labels: Tensor, ignored: int) -> Tensor:
    return where_positive(softmax_grad(grad, softmax(x, axis=1), 1), _column(labels != ignored))


def _column(vector: Tensor) -> Tensor:
    return reshape(vector, shape=(vector.shape[0], 1))


def _all_count(labels: Array, count: int, ignored: int) -> bool:
    """A quick test for the usual batch, in which no label is out of range or ignored."""
    if labels.dtype != np.int64 or 0 <= ignored < count:
        return False
    return bool(np.maximum.reduce(labels.view(np.uint64), None, initial=0) < count)


def _checked(labels: Array, count: int) -> Array:
    if labels.dtype.kind not in "iu":
        raise TypeError(f"labels and ids must be integers, not {labels.dtype}")
    outside = (labels < 0) | (labels >= count)
    if np.count_nonzero(outside):
        raise IndexError(f"{labels[outside].flat[0]} is not between 0 and {count - 1}")
    return labels
