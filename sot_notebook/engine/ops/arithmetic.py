"""Elementwise arithmetic, selection and conversion."""

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.creation import constant
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.ops.table import Array, binary, elementwise, floating


@elementwise(kernel="{x}", result=None, widens=False)
def assign(x: Array) -> Array:
    return x.copy()


@elementwise(kernel="{x}", result=None, widens=False, fuses=False)
def cast(x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype.numpy)


add = binary("add", np.add, kernel="{x} + {y}")
subtract = binary("subtract", np.subtract, kernel="{x} - {y}")


@elementwise(kernel="{x} % {y}", fuses=False)
def remainder(x: Array, y: Array) -> Array:
    return np.remainder(x, _divisor(y))


@assign.derivative("x")
@cast.derivative("x")
@add.derivative("x")
@add.derivative("y")
@subtract.derivative("x")
@remainder.derivative("x")
def unchanged_grad(grad: Tensor) -> Tensor:
    return grad


@subtract.derivative("y")
def subtrahend_grad(grad: Tensor) -> Tensor:
    return -grad


@remainder.derivative("y")
def remainder_divisor_grad(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -grad * (x // y)


@elementwise(kernel="{x} // {y}", fuses=False)
def floor_divide(x: Array, y: Array) -> Array:
    return np.floor_divide(x, _divisor(y))


def _divisor(y: Array) -> Array:
    if y.dtype.kind != "f" and not y.all():
        raise ZeroDivisionError("integer division by zero")
    return y


@elementwise(kernel="{x} * {scale} + {bias}")
def scale(x: Array, *, scale: float, bias: float) -> Array:
    if bias == 0:
        return x * scale
    return x + bias if scale == 1 else x * scale + bias


@scale.derivative("x")
def scale_grad(grad: Tensor, scale: float) -> Tensor:
    return grad if scale == 1 else grad * scale


# Arithmetic with a number is all `scale`, as in Paddle. These tell which of it the user wrote.
add_number, subtract_number, multiply_by_number = (scale.named("scale") for _ in range(3))


@elementwise(kernel="{x} / {divisor}", result=floating)
def div_scale(x: Array, *, divisor: float) -> Array:
    return x / divisor


@div_scale.derivative("x")
def div_scale_grad(grad: Tensor, divisor: float) -> Tensor:
    return grad / divisor


multiply = binary("multiply", np.multiply, kernel="{x} * {y}")


@multiply.derivative("x")
def multiply_left_grad(grad: Tensor, y: Tensor) -> Tensor:
    return grad * y


@multiply.derivative("y")
def multiply_right_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * x


divide = binary("divide", np.divide, kernel="{x} / {y}", result=floating)


@divide.derivative("x")
def divide_numerator_grad(grad: Tensor, y: Tensor) -> Tensor:
    return grad / y


@divide.derivative("y")
def divide_denominator_grad(grad: Tensor, y: Tensor, out: Tensor) -> Tensor:
    # Reuse the quotient: y * y overflows long before this does.
    return -grad * out / y


@elementwise(kernel="{x} ** {exponent}")
def pow_(x: Array, *, exponent: float) -> Array:
    # NumPy has a quick square but computes a cube, which activations use, as a general power.
    return x * x * x if exponent == 3 else x**exponent


@pow_.derivative("x")
def pow_grad(grad: Tensor, x: Tensor, exponent: float) -> Tensor:
    if exponent == 0:
        return grad.new_zeros(grad.shape)
    return grad * (x if exponent == 2 else x ** (exponent - 1)) * exponent


@elementwise(kernel="{x} ** {y}", fuses=False)
def elementwise_pow(x: Array, y: Array) -> Array:
    return np.power(x, y)


@elementwise_pow.derivative("x")
def base_grad(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return only_where(y != 0, grad * y * x ** (y - 1))


@elementwise_pow.derivative("y")
def exponent_grad(grad: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return only_where((x != 0) | (y < 0), grad * out * x.log())


@elementwise(kernel="{x} if {x} > {y} or {x} != {x} else {y}", fuses=False)
def maximum(x: Array, y: Array) -> Array:
    return np.maximum(x, y)


@elementwise(kernel="{x} if {x} < {y} or {x} != {x} else {y}", fuses=False)
def minimum(x: Array, y: Array) -> Array:
    return np.minimum(x, y)


@maximum.derivative("x")
@minimum.derivative("y")
def left_is_greater_grad(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(x == y, grad * 0.5, only_where(x > y, grad))


@maximum.derivative("y")
@minimum.derivative("x")
def right_is_greater_grad(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return left_is_greater_grad(grad, y, x)


@elementwise(kernel="{low} if {x} < {low} else {high} if {x} > {high} else {x}", fuses=False)
def clip(x: Array, *, low: float, high: float) -> Array:
    return np.clip(x, low, high)


@clip.derivative("x")
def clip_grad(grad: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    return only_where((x >= low) & (x <= high), grad)


@elementwise(kernel="math.atan2({x}, {y})", result=floating, fuses=False)
def atan2(x: Array, y: Array) -> Array:
    return np.arctan2(x, y)


@atan2.derivative("x")
def atan2_rise_grad(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return grad * y / (x * x + y * y)


@atan2.derivative("y")
def atan2_run_grad(grad: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return -grad * x / (x * x + y * y)


@elementwise(kernel="{x} if {condition} else {y}", result=None, widens=False)
def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


@where.derivative("x")
def chosen_grad(grad: Tensor, condition: Tensor) -> Tensor:
    return only_where(condition, grad)


@where.derivative("y")
def otherwise_grad(grad: Tensor, condition: Tensor) -> Tensor:
    return where(condition, constant(0, grad.dtype), grad)


def only_where(condition: Tensor, grad: Tensor) -> Tensor:
    """Zero elsewhere. Unlike a product with the mask, this stops a NaN."""
    return where(condition, grad, constant(0, grad.dtype))
