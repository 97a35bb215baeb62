"""Python's operators on tensors. With a number, the arithmetic ones are Paddle's `scale`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sot_notebook.engine.core.dispatch import apply, make_call
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import method, renamed
from sot_notebook.engine.functions.creation import as_operand, cast, dtype_or_default
from sot_notebook.engine.ops import arithmetic, logic
from sot_notebook.engine.ops.creation import full
from sot_notebook.engine.ops.table import Op

_NUMBERS = int, float, np.floating, np.integer
_OPERANDS = float, int, np.generic, np.ndarray, list, tuple
_full = make_call(full)
_add = make_call(arithmetic.add_number)
_subtract = make_call(arithmetic.subtract_number)
_multiply = make_call(arithmetic.multiply_by_number)


def _operator(
    name: str,
    op: Op,
    with_number: Callable[[Tensor, float], Tensor] | None = None,
    *,
    reflected: bool = False,
) -> None:
    """`with_number` is the op for a floating tensor and a number, if that has its own."""
    with_tensor = make_call(op)

    def operate(x: Tensor, y: Any) -> Any:
        if isinstance(y, _NUMBERS) and x._dtype.is_floating:
            if with_number is not None:
                return with_number(x, float(y))
            y = _full(shape=(), value=float(y), dtype=x._dtype)
        elif isinstance(y, Tensor):
            return apply(op, y, x) if reflected else apply(op, x, y)
        elif isinstance(y, _OPERANDS):
            y = as_operand(y, x)
        else:
            return NotImplemented
        return with_tensor(y, x) if reflected else with_tensor(x, y)

    method(renamed(f"__{name}__", operate if reflected else make_call(op, operate)))


def _plus(x: Tensor, y: float) -> Tensor:
    return _add(x, scale=1.0, bias=y)


def _minus(x: Tensor, y: float) -> Tensor:
    return _subtract(x, scale=1.0, bias=-y)


def _taken_from(x: Tensor, y: float) -> Tensor:
    return _subtract(x, scale=-1.0, bias=y)


def _times(x: Tensor, y: float) -> Tensor:
    return _multiply(x, scale=y, bias=0.0)


_operator("add", arithmetic.add, _plus)
_operator("radd", arithmetic.add, _plus, reflected=True)
_operator("sub", arithmetic.subtract, _minus)
_operator("rsub", arithmetic.subtract, _taken_from, reflected=True)
_operator("mul", arithmetic.multiply, _times)
_operator("rmul", arithmetic.multiply, _times, reflected=True)
_operator("rtruediv", arithmetic.divide, reflected=True)
_operator("pow", arithmetic.elementwise_pow, lambda x, y: arithmetic.pow_(x, exponent=y))
_operator("rpow", arithmetic.elementwise_pow, reflected=True)
for _name, _op in {
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
}.items():
    _operator(_name, _op)
    _operator(f"r{_name}", _op, reflected=True)
_operator("eq", logic.equal)
_operator("ne", logic.not_equal)
_operator("lt", logic.less_than)
_operator("le", logic.less_equal)
_operator("gt", logic.greater_than)
_operator("ge", logic.greater_equal)


def _divided(x: Tensor, y: Any) -> Any:
    if isinstance(y, _NUMBERS):
        # An integer tensor is converted first: 256 must be able to divide a uint8.
        x = x if x._dtype.is_floating else cast(x, dtype_or_default(None))
        return arithmetic.div_scale(x, divisor=float(y))
    if not isinstance(y, (Tensor, *_OPERANDS)):
        return NotImplemented
    return apply(arithmetic.divide, x, as_operand(y, x))


method(renamed("__truediv__", make_call(arithmetic.divide, _divided)))


@method
def __neg__(x: Tensor) -> Tensor:
    return _times(x, -1.0) if x._dtype.is_floating else 0 - x


@method
def __pos__(x: Tensor) -> Tensor:
    return x


@method
def __abs__(x: Tensor) -> Tensor:
    return x.abs()


@method
def __invert__(x: Tensor) -> Tensor:
    return logic.bitwise_not(x)
