"""The activations that are one op, for speed or for the sake of their GradNode's name."""

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.arithmetic import where
from sot_notebook.engine.ops.table import Array, elementwise, floating


@elementwise(kernel="0 if {x} < 0 else {x}", result=floating)
def relu(x: Array) -> Array:
    # NumPy vectorises `clip` against a number, but not `maximum`.
    return x.clip(0, np.inf)


@relu.derivative("x")
def relu_grad(grad: Tensor, out: Tensor) -> Tensor:
    return where_positive(grad, out)


@elementwise(kernel="{x} if {test} > 0 else 0", result=None)
def where_positive(x: Array, test: Array) -> Array:
    # A product of the bits stops a NaN as `np.where` does, without its branch per element.
    return np.multiply(x.view(f"i{x.itemsize}"), test > 0).view(x.dtype)


@where_positive.derivative("x")
def where_positive_grad(grad: Tensor, test: Tensor) -> Tensor:
    return where_positive(grad, test)


@elementwise(kernel="{x} if {x} > 0 else {x} * {slope}", result=floating, fuses=False)
def leaky_relu(x: Array, *, slope: float) -> Array:
    return np.maximum(x, 0) + np.minimum(x, 0) * slope


@leaky_relu.derivative("x")
def leaky_relu_grad(grad: Tensor, x: Tensor, slope: float) -> Tensor:
    return where(x > 0, grad, grad * slope)


@elementwise(kernel="{x} if {x} > 0 else {alpha} * math.expm1({x})", result=floating, fuses=False)
def elu(x: Array, *, alpha: float) -> Array:
    return np.maximum(x, 0) + np.expm1(np.minimum(x, 0)) * alpha


@elu.derivative("x")
def elu_grad(grad: Tensor, x: Tensor, out: Tensor, alpha: float) -> Tensor:
    return where(x > 0, grad, grad * (out + alpha))


@elementwise(kernel="{x} / (1 + math.exp(-{x}))", result=floating)
def silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


@silu.derivative("x")
def silu_grad(grad: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return grad * (gate * (1 + x * (1 - gate)))


@elementwise(kernel="max({x}, 0) + math.log1p(math.exp(-abs({x})))", result=floating)
def softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@softplus.derivative("x")
def softplus_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * x.sigmoid()
