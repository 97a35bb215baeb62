"""NumPy on numbers that never change, as in `x / np.sqrt(width)`, and the limits of dtypes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sot_notebook.engine import finfo, iinfo
from sot_notebook.engine.translator.describe import callable_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules.data import (
    concrete,
    is_numpy_constant,
    items_of,
)
from sot_notebook.engine.translator.rules.table import family
from sot_notebook.engine.translator.segment import NUMBERS
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_NAMES = "sqrt exp log log2 log10 sin cos ceil floor abs power prod float32 float64"


@family(*(getattr(np, name) for name in _NAMES.split()))
def fold(function: Callable[..., Any], rec: Recorder, /, *args: Variable, **more: Variable) -> Any:
    result = None
    is_shape = function is np.prod and len(args) == 1 and rec.type_of(args[0]) in (list, tuple)
    numbers = items_of(rec, args[0]) if is_shape else args
    if not more and all(_is_fixed(rec, each) for each in numbers):
        # A warning would be given once, and not on replay.
        with np.errstate(all="raise"), contextlib.suppress(ArithmeticError, TypeError, ValueError):
            result = function(*(each.value for each in args))
    if not isinstance(result, np.number):
        name = callable_name(function)
        raise Break(Reason.LIBRARY_CALL, name if name.startswith("numpy.") else f"NumPy's {name}")
    return rec.constant(result)


def _is_fixed(rec: Recorder, variable: Variable) -> bool:
    """Guard a number's value, unless that has been seen to change."""
    if rec.type_of(variable) not in NUMBERS:
        return is_numpy_constant(variable)
    if variable.label in rec.segment.history.varying and not variable.known:
        return False
    rec.segment.fix(variable)
    return True


@family(finfo, iinfo)
def limits(function: Callable[..., Any], rec: Recorder, dtype: Variable, /) -> Variable:
    dtype = rec.constant(concrete(rec, dtype))
    real = rec.attempt(function, dtype)
    variable = rec.segment.fresh(real, "{0}({1})", rec.constant(function), dtype)
    entries = {name: rec.constant(value) for name, value in vars(real).items()}
    rec.heap.namespace(variable, vars(real)).entries.update(entries)
    return variable
