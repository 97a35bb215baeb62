"""The functions that generated source calls: conversions and mathematics, on one number."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sot_notebook.engine.kernels.cuda.runtime import SIMULATED, device_function
from sot_notebook.engine.kernels.scalar import TYPE_NAMES

if not SIMULATED:
    from numba.cuda import libdevice

_MATH = (
    *("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "floor", "ceil", "trunc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "isnan", "isinf", "isfinite"),
)
_SIGN, _INFINITY = 0x8000_0000, 0x7F80_0000
# What separates float32's exponent from float16's: as a factor, and in float32's bits.
_RESCALE, _REBIAS = np.float32(2.0**112), 112 << 23
_SMALLEST_NORMAL_FLOAT16, _BEYOND_FLOAT16 = 113 << 23, 143 << 23
_HALF, _BITS_OF_HALF = np.float32(0.5), 126 << 23


@device_function
def _bits(value: Any) -> Any:
    return np.int64(np.float32(value).view(np.uint32))


@device_function
def _float(bits: Any) -> Any:
    return np.uint32(bits).view(np.float32)


@device_function
def unpack_bfloat16(stored: Any) -> Any:
    return _float(np.int64(stored) << 16)


@device_function
def pack_bfloat16(value: Any) -> Any:
    """To nearest, ties to even."""
    bits = _bits(value)
    if bits & (_SIGN - 1) > _INFINITY:
        return np.uint16(0x7FC0)
    return np.uint16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@device_function
def unpack_float16(stored: Any) -> Any:
    bits = np.int64(stored)
    moved = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13
    if bits & 0x7C00 == 0x7C00:
        return _float(moved | _INFINITY)
    return _float(moved) * _RESCALE


@device_function
def pack_float16(value: Any) -> Any:
    """To nearest, ties to even."""
    bits = _bits(value)
    size = bits & (_SIGN - 1)
    if size > _INFINITY:
        packed = 0x7E00
    elif size >= _BEYOND_FLOAT16:
        packed = 0x7C00
    elif size < _SMALLEST_NORMAL_FLOAT16:
        # Beside 0.5, float32's steps are as wide as float16's subnormals, so the sum rounds it.
        packed = _bits(_float(size) + _HALF) - _BITS_OF_HALF
    else:
        packed = (size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13
    return np.uint16(bits >> 16 & 0x8000 | packed)


@device_function
def to_bfloat16(value: Any) -> Any:
    return unpack_bfloat16(pack_bfloat16(value))


@device_function
def to_float16(value: Any) -> Any:
    return unpack_float16(pack_float16(value))


def _mathematics() -> dict[str, Callable[..., Any]]:
    if SIMULATED:
        # Compiled, `math` follows IEEE 754. Interpreted, it raises where NaN or Inf is due.
        return {name: getattr(np, name) for name in (*_MATH, "rint")} | {"erf": math.erf}
    return {name: getattr(math, name) for name in (*_MATH, "erf")} | {"rint": libdevice.rint}


def _barriers() -> dict[str, Callable[..., Any]]:
    """Between fused ops. The compiler would make one rounding of a product and a sum otherwise."""
    if SIMULATED:
        return {"rounded_float32": np.float32, "rounded_float64": np.float64}
    add32, add64 = libdevice.fadd_rn, libdevice.dadd_rn
    return {
        "rounded_float32": device_function(lambda value: add32(value, np.float32(-0.0))),
        "rounded_float64": device_function(lambda value: add64(value, -0.0)),
    }


NAMES: dict[str, object] = {
    "math": math,
    **{name: getattr(np, name) for name in TYPE_NAMES},
    **_mathematics(),
    **_barriers(),
    "to_float16": to_float16,
    "pack_float16": pack_float16,
    "unpack_float16": unpack_float16,
    "to_bfloat16": to_bfloat16,
    "pack_bfloat16": pack_bfloat16,
    "unpack_bfloat16": unpack_bfloat16,
}
