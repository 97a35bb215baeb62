"""Operators, truth, length and subscripts, by the types of their operands."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from types import FunctionType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import EVERYTHING
from sot_notebook.engine.translator.rules import lists, numeric, tensors
from sot_notebook.engine.translator.rules.data import (
    TENSORS,
    by_identity,
    is_lazy,
    is_numpy_constant,
)
from sot_notebook.engine.translator.rules.scalars import compute
from sot_notebook.engine.translator.rules.table import RULES, family, rule, unmodelled
from sot_notebook.engine.translator.segment import SCALARS, Kinds
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_ARITHMETIC = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>",
}  # fmt: skip
_COMPARISONS = {
    "lt": ("<", "gt"), "le": ("<=", "ge"), "eq": ("==", "eq"), "ne": ("!=", "ne"),
    "gt": (">", "lt"), "ge": (">=", "le"),
}  # fmt: skip
_UNARY = {operator.neg: "-{0}", operator.pos: "+{0}", operator.invert: "~{0}", abs: "abs({0})"}
_BUILTIN_DATA = Kinds(*SCALARS, list, tuple, dict, set, frozenset, slice, DType, type)


@dataclass(frozen=True, slots=True)
class _Binary:
    """The rule that records one binary operator, by the types of its operands."""

    function: Callable[[Any, Any], Any]
    name: str
    symbol: str
    reflected: str
    in_place: bool = False

    @property
    def compares(self) -> bool:
        return self.name in _COMPARISONS

    def __call__(self, rec: Recorder, left: Variable, right: Variable, /) -> Any:
        kinds = rec.type_of(left), rec.type_of(right)
        template = f"{{0}} {self.symbol} {{1}}"
        methods = f"__{self.name}__", f"__{self.reflected}__", f"__i{self.name}__"
        is_op = any(tensors.has_own(rec, kind, *methods) for kind in kinds)
        if is_op and all(map(tensors.is_operand, kinds)):
            if self.in_place and kinds[0] in TENSORS:
                return tensors.call_function(rec, rec.constant(self.function), (left, right), {})
            return tensors.operate(rec, self.name, template, left, right)
        if is_numpy_constant(left) or is_numpy_constant(right):
            return numeric.fold(self.function, rec, left, right)
        if not all(kind in _BUILTIN_DATA for kind in kinds):
            if self.in_place and self.name == "add" and kinds[0] is list and is_lazy(rec, right):
                return lists.arithmetic(rec, self.name, True, left, right)
            return self._dispatch(rec, left, right)
        if self.name in ("add", "mul") and (list in kinds or tuple in kinds):
            return lists.arithmetic(rec, self.name, self.in_place, left, right)
        if kinds == (dict, dict) and self.name == "or":
            merge = polyfills.merged_into if self.in_place else polyfills.merged
            return rec.invoke(merge, left, right)
        if self.in_place and kinds == (set, set) and self.name in ("or", "and", "sub", "xor"):
            return rec.invoke(vars(set)[f"__i{self.name}__"], left, right)
        if self.in_place and kinds[0] in (set, dict, list):
            raise unmodelled(f"{self.symbol}= on a {{}}", left)
        other = by_identity if self.name in ("eq", "ne") else None
        return compute(rec, self.function, (left, right), template=template, other=other)

    def _dispatch(self, rec: Recorder, left: Variable, right: Variable) -> Any:
        """Try the operands' methods in CPython's order."""
        own, theirs = type(left.value), type(right.value)
        order = [(left, f"__{self.name}__")]
        if self.compares or own is not theirs:
            reflected = right, f"__{self.reflected}__"
            overrides = self.compares or _attribute(theirs, reflected[1]) is not _attribute(
                own, reflected[1]
            )
            first = own is not theirs and polyfills.is_subclass(theirs, own) and overrides
            order.insert(0 if first else 1, reflected)
        if self.in_place:
            order.insert(0, (left, f"__i{self.name}__"))
        if _are_plain_members(rec, order, (own, theirs)):
            return compute(rec, self.function, (left, right), other=_pinned)
        methods = []
        for position, (operand, name) in enumerate(order):
            is_right = operand is right and (left is not right or position > 0)
            if method := _python_method(rec, operand, name, left if is_right else right):
                methods.append(rec.heap.new_tuple((method, rec.constant(is_right))))
        if not methods and self.name in ("eq", "ne"):
            return rec.constant(rec.segment.identical(left, right) == (self.name == "eq"))
        if not methods:
            raise Break(Reason.RAISES, f"The operator {self.symbol}")
        symbol = self.symbol + "=" * self.in_place
        symbol = "** or pow()" if symbol == "**" else symbol
        return rec.invoke(polyfills.first_implemented, symbol, left, right, *methods)


_attribute = primitives.class_attribute


def _are_plain_members(
    rec: Recorder, order: list[tuple[Variable, str]], kinds: tuple[type, type]
) -> bool:
    """Whether the operands are enum members or scalars that leave this operator to int or str."""
    if not all(
        kind in SCALARS or (issubclass(kind, Enum) and issubclass(kind, int | str))
        for kind in kinds
    ):
        return False
    found = (rec.heap.class_attribute(type(operand.value), name) for operand, name in order)
    return all(each is None or rec.type_of(each) is not FunctionType for each in found)


def _pinned(rec: Recorder, member: Variable) -> Variable:
    return rec.constant(rec.pin(member))


def _python_method(rec: Recorder, operand: Variable, name: str, other: Variable) -> Variable | None:
    """The method, unless it is absent or is known to answer NotImplemented."""
    kind = type(operand.value)
    method = rec.heap.class_attribute(kind, name)
    if method is None or type(method.value) is FunctionType:
        return method
    real = rec.pin(method)
    if real is object.__ne__:
        return _python_method(rec, operand, "__eq__", other) and rec.constant(polyfills.not_equal)
    if real is vars(object).get(name):
        return None
    foreign = not issubclass(type(other.value), int | float | complex | str | tuple | list)
    if foreign and (
        kind in (int, float, bool, complex, type(None))
        or (kind is str and name in ("__eq__", "__ne__"))
    ):
        return None
    raise unmodelled(f"{name} of a {{}}", operand)


for _name, _symbol in _ARITHMETIC.items():
    for _prefix in ("", "i"):
        _function = getattr(operator, f"__{_prefix}{_name}__")
        rule(_function)(_Binary(_function, _name, _symbol, f"r{_name}", bool(_prefix)))
for _name, (_symbol, _mirror) in _COMPARISONS.items():
    rule(getattr(operator, _name))(_Binary(getattr(operator, _name), _name, _symbol, _mirror))


@rule(pow)
def power(rec: Recorder, base: Variable, exponent: Variable, /) -> Any:
    return rec.invoke(operator.pow, base, exponent)


@family(*_UNARY)
def unary(function: Any, rec: Recorder, value: Variable, /) -> Any:
    kind = rec.type_of(value)
    if tensors.has_own(rec, kind, f"__{function.__name__}__"):
        return tensors.operate(rec, function.__name__, _UNARY[function], value)
    if is_numpy_constant(value):
        return numeric.fold(function, rec, value)
    method = rec.heap.class_attribute(kind, f"__{function.__name__}__")
    if method is not None and type(method.value) is FunctionType:
        return rec.invoke(method, value)
    return compute(rec, function, [value], template=_UNARY[function])


@family(operator.is_, operator.is_not)
def identity(function: Any, rec: Recorder, left: Variable, right: Variable, /) -> Variable:
    return rec.constant(rec.segment.identical(left, right) == (function is operator.is_))


@rule(operator.not_)
def negate(rec: Recorder, value: Variable, /) -> Variable:
    return compute(rec, operator.not_, [value], template="not {0}")


@rule(operator.truth, bool)
def truth(rec: Recorder, value: Variable, /) -> Any:
    kind = rec.type_of(value)
    if kind is bool:
        return value
    if kind in SCALARS:
        return compute(rec, bool, [value], template="bool({0})")
    if issubclass(kind, Tensor):
        raise Break(Reason.TENSOR_BRANCH)
    # On 3.10 a deque has a `__bool__`, which only looks at its length.
    if kind is not deque and (method := rec.heap.class_attribute(kind, "__bool__")):
        if type(method.value) is not FunctionType:
            raise unmodelled("the truth of a {}", value)
        return rec.invoke(polyfills.checked_truth, method, value)
    method = rec.heap.class_attribute(kind, "__len__")
    if method is None:
        return rec.constant(True)
    if kind is list and (record := rec.heap.list_record(value)).items is None:
        if record.appended:
            return rec.constant(True)
        record.read.add(EVERYTHING)
        return rec.constant(rec.segment.holds(bool(value.value), "bool({0})", value))
    if kind in _BUILTIN_DATA:
        return truth(rec, length(rec, value))
    return rec.invoke(polyfills.has_length, value)


def _special(rec: Recorder, value: Variable, name: str) -> Variable:
    method = rec.heap.class_attribute(rec.type_of(value), name)
    if method is None or not (type(method.value) is FunctionType or id(method.value) in RULES):
        raise unmodelled(f"{name} of a {{}}", value)
    return method


@rule(len)
def length(rec: Recorder, value: Variable, /) -> Any:
    if tensors.has_own(rec, rec.type_of(value), "__len__") and value.value.ndim:
        return tensors.dimensions(rec, value)[0]
    method = _special(rec, value, "__len__")
    if type(method.value) is FunctionType:
        return rec.invoke(polyfills.checked_length, method, value)
    return rec.invoke(method, value)


@rule(operator.getitem)
def get_item(rec: Recorder, container: Variable, key: Variable, /) -> Any:
    if tensors.has_own(rec, rec.type_of(container), "__getitem__"):
        return tensors.operate(rec, "getitem", "{0}[{1}]", container, key)
    return rec.invoke(_special(rec, container, "__getitem__"), container, key)


@family(operator.setitem, operator.delitem)
def change_item(function: Any, rec: Recorder, container: Variable, /, *rest: Variable) -> Any:
    if tensors.has_own(rec, rec.type_of(container), f"__{function.__name__}__"):
        return tensors.call_function(rec, rec.constant(function), (container, *rest), {})
    return rec.invoke(_special(rec, container, f"__{function.__name__}__"), container, *rest)


@rule(operator.contains)
def contains(rec: Recorder, container: Variable, item: Variable, /) -> Any:
    if rec.heap.class_attribute(rec.type_of(container), "__contains__") is None and is_lazy(
        rec, container
    ):
        return rec.invoke(polyfills.contains, container, item)
    method = _special(rec, container, "__contains__")
    if type(method.value) is FunctionType:
        return rec.invoke(polyfills.as_truth, method, container, item)
    return rec.invoke(method, container, item)


@rule(slice)
def new_slice(rec: Recorder, first: Variable, /, *rest: Variable) -> Variable:
    if len(rest) > 2:
        raise Break(Reason.RAISES, "slice()")
    none = rec.constant(None)
    parts = (first, *rest, none)[:3] if rest else (none, first, none)
    real = slice(*(part.value for part in parts))
    variable = rec.segment.derive(real, "slice({0}, {1}, {2})", *parts)
    variable.typed, variable.parts = True, parts
    return variable
