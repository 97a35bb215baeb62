"""Ops that rescale groups of elements: softmax and standardisation."""

import math

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.reductions import mean, sum_
from sot_notebook.engine.ops.table import Array, Shape, floating, primitive


@primitive("reduction", result=floating)
def softmax(x: Array, *, axis: int) -> Array:
    weights = _below_peak(x, axis)
    np.exp(weights, out=weights)
    weights /= np.add.reduce(weights, axis, keepdims=True)
    return weights


@primitive("reduction")
def masked_softmax(x: Array, keep: Array, *, axis: int) -> Array:
    """One op, so that the -Inf which hides a position is never in a tensor to alarm a checker."""
    return softmax.forward(np.where(keep, x, -np.inf), axis=axis)


@softmax.derivative("x")
@masked_softmax.derivative("x")
def softmax_grad(grad: Tensor, out: Tensor, axis: int) -> Tensor:
    return out * (grad - sum_(grad * out, axes=(axis,), keepdim=True))


@primitive("reduction", result=floating)
def log_softmax(x: Array, *, axis: int) -> Array:
    shifted = _below_peak(x, axis)
    shifted -= np.log(np.add.reduce(np.exp(shifted), axis, keepdims=True))
    return shifted


@log_softmax.derivative("x")
def log_softmax_grad(grad: Tensor, out: Tensor, axis: int) -> Tensor:
    return grad - out.exp() * sum_(grad, axes=(axis,), keepdim=True)


def _below_peak(x: Array, axis: int) -> Array:
    return x - np.maximum.reduce(x, axis, keepdims=True, initial=-np.inf)


@primitive("reduction", result=floating)
def standardize(x: Array, *, axes: Shape, epsilon: float, center: bool) -> Array:
    """`x` with a mean square of one over `axes`; with `center`, a mean of zero too."""
    deviation = _deviation(x, axes, center)
    factor = _inverse_root_mean_square(deviation, axes, epsilon)
    return np.multiply(deviation, factor, deviation if center and x.ndim else None)


@standardize.derivative("x")
def standardize_grad(
    grad: Tensor, x: Tensor, out: Tensor, axes: Shape, epsilon: float, center: bool
) -> Tensor:
    slope = grad - out * mean(grad * out, axes=axes, keepdim=True)
    if center:
        slope = slope - mean(grad, axes=axes, keepdim=True)
    return slope * inverse_std(x, axes=axes, epsilon=epsilon, center=center)


@primitive("reduction", result=floating)
def inverse_std(x: Array, *, axes: Shape, epsilon: float, center: bool) -> Array:
    """The factor that `standardize` applies. One op, as a variance can overflow float16."""
    return _inverse_root_mean_square(_deviation(x, axes, center), axes, epsilon)


@inverse_std.derivative("x")
def inverse_std_grad(
    grad: Tensor, x: Tensor, out: Tensor, axes: Shape, epsilon: float, center: bool
) -> Tensor:
    count = math.prod([x.shape[axis] for axis in axes])
    return standardize(x, axes=axes, epsilon=epsilon, center=center) * (grad * out * out / -count)


def _deviation(x: Array, axes: Shape, center: bool) -> Array:
    return x - mean.forward(x, axes=axes, keepdim=True) if center else x


def row_squares(x: Array) -> Array:
    return np.vecdot(x, x)[..., None]


def _inverse_root_mean_square(x: Array, axes: Shape, epsilon: float) -> Array:
    if axes == (x.ndim - 1,):
        return 1 / np.sqrt(row_squares(x) / x.shape[-1] + epsilon)
    return 1 / np.sqrt(mean.forward(x * x, axes=axes, keepdim=True) + epsilon)
