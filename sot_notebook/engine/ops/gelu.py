"""GELU, exact and approximate. NumPy has no `erf`, so the normal distribution is fitted here."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from sot_notebook.engine.ops.table import Array, elementwise, floating

if TYPE_CHECKING:
    from sot_notebook.engine.core.tensor import Tensor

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
_BLOCK = 1 << 15
_CDF = "0.5 * (1 + math.erf({x} * 0.7071067811865476))"


@elementwise(kernel=f"{{x}} * {_CDF}", result=floating)
def gelu(x: Array) -> Array:
    return _in_blocks(lambda block: block * _cdf(block), x)


@gelu.derivative("x")
def gelu_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * gelu_slope(x)


@elementwise(kernel=f"{_CDF} + {{x}} * math.exp(-0.5 * {{x}} * {{x}}) * {_DENSITY_AT_ZERO}")
def gelu_slope(x: Array) -> Array:
    return _in_blocks(_slope, x)


@gelu_slope.derivative("x")
def gelu_slope_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (2 - x * x) * (x * x * -0.5).exp() * _DENSITY_AT_ZERO


@elementwise(
    kernel="0.5 * {x} * (1 + math.tanh(0.7978845608028654 * ({x} + 0.044715 * {x} * {x} * {x})))",
    result=floating,
)
def gelu_tanh(x: Array) -> Array:
    return _in_blocks(lambda block: block * _tanh_curve(block, _APPROXIMATE), x)


@gelu_tanh.derivative("x")
def gelu_tanh_grad(grad: Tensor, x: Tensor) -> Tensor:
    # The curve is flat long before 20, and in float16 a larger x would overflow on the way.
    x = x.clip(-20, 20)
    linear, cubic = _APPROXIMATE
    square = x * x
    curve = (x * (square * cubic + linear)).tanh()
    return grad * (1 + curve + x * (1 - curve * curve) * (square * (3 * cubic) + linear)) * 0.5


def _spelled_curve(coefficients: tuple[float, ...]) -> str:
    """`_tanh_curve`, as a kernel."""
    total = repr(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = f"({total} * ({{x}} * {{x}}) + {coefficient!r})"
    return f"((math.tanh({total} * {{x}}) + 1) * 0.5)"


gelu.float32_kernel = f"{{x}} * {_spelled_curve(_FITTED)}"
gelu_tanh.float32_kernel = f"{{x}} * {_spelled_curve(_APPROXIMATE)}"
gelu_slope.float32_kernel = (
    f"math.exp({{x}} * {{x}} * -0.5) * {{x}} * {_DENSITY_AT_ZERO!r} + {_spelled_curve(_FITTED)}"
)
gelu.passes, gelu_tanh.passes, gelu_slope.passes = 18, 8, 23


def _slope(x: Array) -> Array:
    result = x * x
    result *= -0.5
    np.exp(result, out=result)
    result *= x
    result *= _DENSITY_AT_ZERO
    result += _cdf(x)
    return result


def _cdf(x: Array) -> Array:
    if x.dtype == np.float32:
        return _tanh_curve(x, _FITTED)
    return np.vectorize(math.erfc, otypes=[x.dtype])(x / -math.sqrt(2)) / 2


def _tanh_curve(x: Array, coefficients: tuple[float, ...]) -> Array:
    square = x * x
    result = square * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        result += coefficient
        result *= square
    result += coefficients[0]
    result *= x
    np.tanh(result, out=result)
    result += 1
    result *= 0.5
    return result


def _in_blocks(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a function of many passes to pieces that stay in the processor's cache."""
    flat = x.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        result[start : start + _BLOCK] = function(flat[start : start + _BLOCK])
    return result.reshape(x.shape)
