"""GELU, exact and approximate. NumPy has no `erf`, so the normal distribution is fitted here."""

import math

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.curves import LOG2_E, exp2, in_blocks, polynomial
from sot_notebook.engine.ops.table import Array, elementwise, floating

# The normal CDF is (1 + tanh(x * P(x * x))) / 2. These are P's coefficients, lowest first: the
# usual approximation, and a minimax fit that is within 3e-8, under half a float32 step at 1.
_APPROXIMATE = (math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi))
_FITTED = (
    0.797884941,
    0.0363330846,
    -3.25949733e-5,
    -5.53061947e-5,
    3.96474462e-6,
    -1.32263357e-7,
    1.75617124e-9,
)
_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_CDF = "0.5 * (1 + math.erf({x} * 0.7071067811865476))"


@elementwise(kernel=f"{{x}} * {_CDF}", result=floating)
def gelu(x: Array) -> Array:
    return in_blocks(_gelu, x)


@gelu.derivative("x")
def gelu_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * gelu_slope(x)


@elementwise(
    kernel=f"{_CDF} + {{x}} * math.exp(-0.5 * {{x}} * {{x}}) * {_DENSITY_AT_ZERO}",
    result=floating,
)
def gelu_slope(x: Array) -> Array:
    return in_blocks(_slope, x)


@gelu_slope.derivative("x")
def gelu_slope_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (2 - x * x) * (x * x * -0.5).exp() * _DENSITY_AT_ZERO


@elementwise(
    kernel="0.5 * {x} * (1 + math.tanh(0.7978845608028654 * ({x} + 0.044715 * {x} * {x} * {x})))",
    result=floating,
)
def gelu_tanh(x: Array) -> Array:
    return in_blocks(_gelu_tanh, x)


@gelu_tanh.derivative("x")
def gelu_tanh_grad(grad: Tensor, x: Tensor) -> Tensor:
    # The curve is flat long before 20, and in float16 a larger x would overflow on the way.
    x = x.clip(-20, 20)
    linear, cubic = _APPROXIMATE
    square = x * x
    curve = (x * (square * cubic + linear)).tanh()
    return grad * (1 + curve + x * (1 - curve * curve) * (square * (3 * cubic) + linear)) * 0.5


def _gelu(x: Array) -> Array:
    return x * _cdf(x)


def _gelu_tanh(x: Array) -> Array:
    return x * _tanh_curve(x, _APPROXIMATE)


def _slope(x: Array) -> Array:
    result = exp2(x * x * (-0.5 * LOG2_E)) if x.dtype == np.float32 else np.exp(x * x * -0.5)
    result *= x
    result *= _DENSITY_AT_ZERO
    result += _cdf(x)
    return result


def _cdf(x: Array) -> Array:
    if x.dtype == np.float32:
        return _tanh_curve(x, _FITTED)
    return np.vectorize(math.erfc, otypes=[x.dtype])(x / -math.sqrt(2)) / 2


def _tanh_curve(x: Array, coefficients: tuple[float, ...]) -> Array:
    """(1 + tanh(u)) / 2, which is 1 / (1 + exp(-2u))."""
    exponent = polynomial(x * x, [-2 * LOG2_E * each for each in coefficients])
    exponent *= x
    odds = exp2(exponent) if x.dtype == np.float32 else np.exp2(exponent)
    odds += 1
    return 1 / odds


gelu.curve, gelu.passes = _gelu, 36
gelu_tanh.curve, gelu_tanh.passes = _gelu_tanh, 26
gelu_slope.curve, gelu_slope.passes = _slope, 58
