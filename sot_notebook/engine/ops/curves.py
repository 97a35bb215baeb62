"""float32 functions made of arithmetic alone, which a kernel can do several times faster than it
can call NumPy's loops.

Each is run on arrays for the eager op, and on a `kernels.terms.Term` to write the kernel, so the
two round alike. They may use only what a Term offers.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from sot_notebook.engine.ops.table import Array

LOG2_E = 1 / math.log(2)

# A minimax fit to (2 ** f - 1) / f for |f| <= 1/2, lowest first. Its relative error is 1.1e-8.
_GROWTH = (
    0.6931471879,
    0.2402264979,
    0.05550357433,
    0.009618237495,
    0.001339073568,
    0.0001540351253,
)
# Adding this leaves the nearest integer, plus the exponent's bias, in a float32's last bits.
_ROUNDER = 1.5 * 2**23 + 127
_BLOCK = 1 << 15


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The coefficients are lowest first."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def exp2(x: Array) -> Array:
    """Zero below the normal numbers, and Inf from 127.5."""
    power, growth = _split(x.clip(-127, 128))
    growth += 1
    growth *= power
    return growth


def tanh(x: Array) -> Array:
    """Within 3 steps of the true value, exactly odd, and never beyond one."""
    power, growth = _split(abs(x).clip(0, 10) * (2 * LOG2_E))
    growth *= power
    growth += power - 1
    growth /= growth + 2
    return np.copysign(growth, x)


def _split(x: Array) -> tuple[Array, Array]:
    """2 ** x as power * (1 + growth), where the first is a whole power of two."""
    rounded = x + _ROUNDER
    fraction = x - (rounded - _ROUNDER)
    growth = polynomial(fraction, _GROWTH)
    growth *= fraction
    return (rounded.view(np.int32) << 23).view(np.float32), growth


def in_blocks(function: Callable[[Array], Array], x: Array) -> Array:
    """Apply a function of many passes to pieces that stay in the processor's cache."""
    flat = x.reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        result[start : start + _BLOCK] = function(flat[start : start + _BLOCK])
    return result.reshape(x.shape)
