"""NumPy's own vector loops, in a form that a kernel can call on a piece of its data.

numba's `exp` and `log` do not vectorise, and would round differently from an eager op.
Through these, a fused op has NumPy's speed and NumPy's bits, NaN and Inf included.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from sot_notebook.engine.ops.dtypes import DType

FUNCTIONS = frozenset(
    (
        *("exp", "expm1", "log", "log2", "log10", "log1p"),
        *("sin", "cos", "tan", "asin", "acos", "atan"),
        *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    )
)

# NumPy renames the capsule if it changes the structure, and asking by the old name then raises.
_CAPSULE = b"numpy_1.24_ufunc_call_info"
_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def address(name: str, dtype: DType) -> int:
    """Where the loop's function, context and data are, as three pointers."""
    found: int = _open_capsule(_capsule(name, dtype), _CAPSULE)
    return found


@cache
def _capsule(name: str, dtype: DType) -> object:
    """Kept for ever, since it owns what the pointers lead to."""
    ufunc: Any = getattr(np, name)
    _, capsule = ufunc._resolve_dtypes_and_context((dtype.numpy,) * ufunc.nargs)
    ufunc._get_strided_loop(capsule)
    return capsule
