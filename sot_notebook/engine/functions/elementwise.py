"""Elementwise mathematics, comparison and logic."""

import math
from typing import Any, Protocol

from sot_notebook.engine.core.dispatch import common_dtype
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Operand, Tensor
from sot_notebook.engine.functions.arguments import Name, method, number, renamed
from sot_notebook.engine.functions.creation import as_operand, as_values, cast, dtype_of_number
from sot_notebook.engine.ops import arithmetic, logic, unary
from sot_notebook.engine.ops.creation import constant
from sot_notebook.engine.ops.dtypes import bool_, finfo, float32, iinfo
from sot_notebook.engine.ops.table import Op


class Unary(Protocol):
    def __call__(self, x: Tensor, name: Name = None) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, x: Tensor, y: Operand, name: Name = None) -> Tensor: ...


def _unary(op: Op) -> Unary:
    def function(x: Tensor, name: Name = None) -> Tensor:
        return op(x)

    return method(renamed(op.name, function))


def _rounding(op: Op) -> Unary:
    def function(x: Tensor, name: Name = None) -> Tensor:
        return op(x) if x.dtype.is_floating else arithmetic.assign(x)

    return method(renamed(op.name, function))


def _binary(op: Op, title: str = "") -> Binary:
    def function(x: Tensor, y: Operand, name: Name = None) -> Tensor:
        return op(x, as_operand(y, x) if isinstance(x, Tensor) else y)

    return method(renamed(title or op.name, function))


def _logical(title: str, op: Op) -> Binary:
    def function(x: Tensor, y: Operand, name: Name = None) -> Tensor:
        return op(cast(x, bool_), cast(as_operand(y, x), bool_))

    return method(renamed(title, function))


exp = _unary(unary.exp)
expm1 = _unary(unary.expm1)
log = _unary(unary.log)
log2 = _unary(unary.log2)
log10 = _unary(unary.log10)
log1p = _unary(unary.log1p)
sqrt = _unary(unary.sqrt)
rsqrt = _unary(unary.rsqrt)
reciprocal = _unary(unary.reciprocal)
sin = _unary(unary.sin)
cos = _unary(unary.cos)
tan = _unary(unary.tan)
asin = _unary(unary.asin)
acos = _unary(unary.acos)
atan = _unary(unary.atan)
sinh = _unary(unary.sinh)
cosh = _unary(unary.cosh)
asinh = _unary(unary.asinh)
acosh = _unary(unary.acosh)
atanh = _unary(unary.atanh)
sigmoid = _unary(unary.sigmoid)
erf = _unary(unary.erf)
abs = _unary(unary.abs_)
sign = _unary(unary.sign)
floor = _rounding(unary.floor)
ceil = _rounding(unary.ceil)
trunc = _rounding(unary.trunc)

add = _binary(arithmetic.add)
subtract = _binary(arithmetic.subtract)
multiply = _binary(arithmetic.multiply)
divide = _binary(arithmetic.divide)
floor_divide = _binary(arithmetic.floor_divide)
remainder = _binary(arithmetic.remainder)
maximum = _binary(arithmetic.maximum)
minimum = _binary(arithmetic.minimum)
atan2 = _binary(arithmetic.atan2)
mod = _binary(arithmetic.remainder, "mod")
floor_mod = _binary(arithmetic.remainder, "floor_mod")

isnan = _unary(logic.isnan)
isinf = _unary(logic.isinf)
isfinite = _unary(logic.isfinite)
bitwise_not = _unary(logic.bitwise_not)
equal = _binary(logic.equal)
not_equal = _binary(logic.not_equal)
less_than = _binary(logic.less_than)
less_equal = _binary(logic.less_equal)
greater_than = _binary(logic.greater_than)
greater_equal = _binary(logic.greater_equal)
bitwise_and = _binary(logic.bitwise_and)
bitwise_or = _binary(logic.bitwise_or)
bitwise_xor = _binary(logic.bitwise_xor)
logical_and = _logical("logical_and", logic.bitwise_and)
logical_or = _logical("logical_or", logic.bitwise_or)
logical_xor = _logical("logical_xor", logic.bitwise_xor)

_square = arithmetic.pow_.named("square")
_masked_fill = arithmetic.where.named("masked_fill")
_bulk_tanh = unary.bulk_tanh.named("tanh")
_BULK = 1 << 17


@method
def tanh(x: Tensor, name: Name = None) -> Tensor:
    if isinstance(x, Tensor) and x._dtype is float32 and x._array.size >= _BULK:
        return _bulk_tanh(x)
    return unary.tanh(x)


@method
def logical_not(x: Tensor, name: Name = None) -> Tensor:
    return ~cast(x, bool_)


@method
def neg(x: Tensor, name: Name = None) -> Tensor:
    return -x


@method
def square(x: Tensor, name: Name = None) -> Tensor:
    return _square(x, exponent=2)


@method
def pow(x: Tensor, y: Operand, name: Name = None) -> Tensor:
    return x**y


@method
def round(x: Tensor, decimals: int = 0, name: Name = None) -> Tensor:
    """A half goes to the even neighbour."""
    if not x.dtype.is_floating:
        return x.clone()
    return unary.round_(x * 10**decimals) / 10**decimals if decimals else unary.round_(x)


@method
def frac(x: Tensor, name: Name = None) -> Tensor:
    return x - trunc(x)


@method
def scale(
    x: Tensor,
    scale: Operand = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    *,
    name: Name = None,
) -> Tensor:
    """The result has the type of `x`: for integers, `scale` and `bias` are truncated first."""
    convert = float if x.dtype.is_floating else int
    factor, shift = convert(number(scale)), convert(number(bias))
    return arithmetic.scale(x, scale=factor, bias=shift if bias_after_scale else shift * factor)


@method
def clip(
    x: Tensor, min: "Operand | None" = None, max: "Operand | None" = None, name: Name = None
) -> Tensor:
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        raised = x if min is None else maximum(x, min)
        return raised if max is None else minimum(raised, max)
    if not x.dtype.is_floating and (isinstance(min, float) or isinstance(max, float)):
        x = cast(x, float32)
    limits = None if x.dtype.is_floating else iinfo(x.dtype)
    low = (limits.min if limits else -math.inf) if min is None else number(min)
    high = (limits.max if limits else math.inf) if max is None else number(max)
    if low > high:
        raise ValueError(f"clip: min ({low}) is greater than max ({high})")
    return arithmetic.clip(x, low=low, high=high)


@method
def lerp(x: Tensor, y: Tensor, weight: Operand, name: Name = None) -> Tensor:
    return x + (y - x) * weight


@method
def logit(x: Tensor, eps: float | None = None, name: Name = None) -> Tensor:
    probability = x if not eps else clip(x, eps, 1 - eps)
    return log(probability / (1 - probability))


@method
def logaddexp(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    # Equal infinities would otherwise differ by NaN.
    gap = masked_fill(abs(x - y), x == y, 0)
    return maximum(x, y) + log1p(exp(-gap))


@method
def where(condition: Tensor, x: Any = None, y: Any = None, name: Name = None) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere. With neither, a tuple of where it holds."""
    if x is None and y is None:
        return condition.nonzero(as_tuple=True)
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither")
    if not isinstance(x, Tensor):
        x = as_operand(x, y) if isinstance(y, Tensor) else constant(x, dtype_of_number(x))
    y = as_operand(y, x)
    dtype = common_dtype("where", [x, y])
    return arithmetic.where(_mask("where", condition), cast(x, dtype), cast(y, dtype))


@method
def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: Name = None) -> Tensor:
    return _masked_fill(cast(mask, bool_), as_values(value, x), x)


def _mask(action: str, condition: Tensor) -> Tensor:
    if condition.dtype is not bool_:
        raise TypeError(f"{action} needs a bool condition, not {condition.dtype.name}")
    return condition


@method
def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: Name = None,
) -> Tensor:
    limits = finfo(x.dtype)
    result = masked_fill(x, isnan(x), nan)
    result = masked_fill(result, x == math.inf, limits.max if posinf is None else posinf)
    return masked_fill(result, x == -math.inf, limits.min if neginf is None else neginf)


@method
def isclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: Name = None,
) -> Tensor:
    close = (x == y) | (isfinite(y) & (abs(x - y) <= abs(y) * rtol + atol))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@method
def allclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: Name = None,
) -> Tensor:
    return isclose(x, y, rtol, atol, equal_nan).all()


@method
def equal_all(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return (x == y).all() if x.shape == y.shape else constant(False, bool_)


@graph_op
def add_n(inputs: Tensor | list[Tensor], name: Name = None) -> Tensor:
    first, *rest = [inputs] if isinstance(inputs, Tensor) else inputs
    return sum(rest, first) if rest else first.clone()
