"""Functions of plain data: folded if the data is fixed, and replayed if some of it is dynamic."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, UnionType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.amp.casting import settings_for
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.describe import describe, type_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import LONG
from sot_notebook.engine.translator.rules.data import concrete, fix_all, snapshot
from sot_notebook.engine.translator.rules.exceptions import ARGS
from sot_notebook.engine.translator.rules.table import family, rule
from sot_notebook.engine.translator.segment import SCALARS, Kinds, call_template
from sot_notebook.engine.translator.variables import Stage, Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_RESULTS = Kinds(bool, int, float, complex, str, range)
_MATH = [each for each in vars(math).values() if type(each) is BuiltinFunctionType]
_METHODS = [
    each
    for cls in (str, bytes, int, float, complex, range, frozenset)
    for name, each in vars(cls).items()
    if (type(each) is MethodDescriptorType and not name.startswith("_"))
    or name in ("__getitem__", "__contains__", "__len__")
]


def compute(
    rec: Recorder,
    function: Callable[..., Any],
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable] = {},
    template: str | None = None,
    other: Callable[[Recorder, Variable], Variable] | None = None,
) -> Variable:
    """Record a call that has no effects. A `template` is an operator, whose type is certain."""
    data = [snapshot(rec, each, other) for each in (*args, *kwargs.values())]
    try:
        result = function(*(each.value for each in args), **{k: v.value for k, v in kwargs.items()})
    except Exception:
        result = MISSING
    if type(result) in _RESULTS and any(each.stage is not Stage.CONSTANT for each in data):
        return _replayed(rec, result, function, data, kwargs, template)
    for each in data:
        fix_all(rec, each)
    if result is MISSING:
        if kwargs:
            raise Break(Reason.RAISES, f"{describe(function)}()")
        rec.fail(function, *args)
    if type(result) is set:
        # Made again by the same call, because the order of a set depends on how it was made.
        template = call_template("{0}", 1, len(data), kwargs)
        return rec.segment.fresh(result, template, rec.constant(function), *args, *kwargs.values())
    return adopt(rec, result)


def _replayed(
    rec: Recorder,
    result: Any,
    function: Callable[..., Any],
    data: list[Variable],
    keywords: Iterable[str],
    template: str | None,
) -> Variable:
    if template is None:
        call = call_template("{0}", 1, len(data), keywords)
        variable = rec.segment.derive(result, call, rec.constant(function), *data)
        variable.typed = function in _FIXED_TYPE
    else:
        variable = rec.segment.derive(result, template, *data)
        variable.typed = "**" not in template
    variable.dynamic = True
    rec.segment.required.append(variable)
    return variable


_FIXED_TYPE = int, float, str, repr, format, range, primitives.build_string


def adopt(rec: Recorder, result: Any) -> Variable:
    """The Variable for a result that depends on fixed values only."""
    if type(result) is list and len(result) <= LONG and all(map(_is_immutable, result)):
        return rec.heap.new_list(list(map(rec.constant, result)))
    if not _is_immutable(result):
        raise Break(Reason.UNMODELLED, f"a {type_name(result)} as a result")
    return rec.constant(result)


def _is_immutable(value: Any) -> bool:
    kind = type(value)
    if kind is tuple or kind is frozenset:
        return all(map(_is_immutable, value))
    return kind in SCALARS or kind is DType or kind is UnionType


@family(
    int, float, complex, round, divmod, ord, chr, bin, hex, oct, range, operator.index,
    primitives.build_string, polyfills.order_of, *_MATH, *_METHODS,
)  # fmt: skip
def pure(function: Any, rec: Recorder, /, *args: Variable, **kwargs: Variable) -> Variable:
    if args and issubclass(rec.type_of(args[0]), Tensor):
        raise Break(Reason.TENSOR_VALUE, f"{describe(function)}()")
    return compute(rec, function, args, kwargs)


@rule(settings_for)
def auto_cast_settings(rec: Recorder, /, *args: Variable) -> Variable:
    values = [concrete(rec, each) for each in args]
    try:
        return rec.constant(settings_for(*values))
    except (TypeError, ValueError):
        raise Break(Reason.RAISES, "auto_cast()") from None


@family(str, repr, ascii, format)
def text(function: Any, rec: Recorder, /, *args: Variable) -> Any:
    if not args or rec.type_of(args[0]) in SCALARS or (len(args) > 1 and function is not format):
        return compute(rec, function, args)
    value, kind = args[0], type(args[0].value)
    if issubclass(kind, Tensor):
        raise Break(Reason.TENSOR_VALUE, "as text")
    names = {format: ("__format__", "__str__", "__repr__"), str: ("__str__", "__repr__")}
    for name in names.get(function, ("__repr__",)):
        method = rec.heap.class_attribute(kind, name)
        assert method is not None
        if type(method.value) is FunctionType and function is not ascii and kind is not DType:
            spec = args[1:] or [rec.constant("")]
            if name == "__format__":
                return rec.invoke(polyfills.checked_text, name, method, value, *spec)
            if concrete(rec, spec[0]) == "":
                return rec.invoke(polyfills.checked_text, name, method, value)
        if rec.pin(method) is not vars(object)[name]:
            break
    if method is not None and method.value in _EXCEPTION_TEXT and len(args) == 1:
        return _exception_text(rec, function, value)
    return compute(rec, function, args)


def _exception_text(rec: Recorder, function: Any, error: Variable) -> Variable:
    record = rec.heap.exception(error)
    data = snapshot(rec, record.get(ARGS))
    if data.stage is not Stage.CONSTANT and not error.fresh and ARGS not in record.written:
        return _replayed(rec, function(error.value), function, [error], (), None)
    fix_all(rec, data)
    return rec.constant(function(error.value))


_EXCEPTION_TEXT = (
    BaseException.__str__,
    BaseException.__repr__,
    KeyError.__str__,
    AttributeError.__str__,
    NameError.__str__,
)
