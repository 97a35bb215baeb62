"""Decides what a call is: one with a rule, a function to inline, a class, or a break."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.describe import callable_name, describe, type_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules import classes, functions, tensors
from sot_notebook.engine.translator.rules.data import entries_of, items_of
from sot_notebook.engine.translator.rules.table import RULES, NeedsItems, rule, unmodelled
from sot_notebook.engine.translator.segment import Kinds, call_template
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_BOUND_BUILTINS = Kinds(BuiltinFunctionType, MethodWrapperType)
_FUNCTION, _SELF = vars(MethodType)["__func__"], vars(MethodType)["__self__"]
_PARTIAL_FIELDS = [vars(functools.partial)[name] for name in ("func", "args", "keywords")]
_SET_UP = {"__build_class__": "a class definition", "open": "open()"}


def call(
    rec: Recorder, callee: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Any:
    real = callee.value
    if id(real) in RULES:
        rec.pin(callee)
        return _follow_rule(rec, callee, args, kwargs)
    if tensors.is_graph_op(real):
        return tensors.call_function(rec, callee, args, kwargs)
    kind = rec.type_of(callee)
    if kind is FunctionType:
        return functions.inline(rec, callee, args, kwargs)
    if kind is MethodType or kind in _BOUND_BUILTINS:
        function, receiver = callee.parts or _unbind(rec, callee)
        if callee.template.startswith("{0}.") and tensors.is_graph_op(function.value):
            return tensors.call_method(rec, callee, args, kwargs)
        return call(rec, function, [receiver, *args], kwargs)
    if issubclass(kind, type):
        return classes.instantiate(rec, callee, args, kwargs)
    if kind is functools.partial:
        function, first, keywords = map(rec.heap.fields(callee).get, _PARTIAL_FIELDS)
        preset = entries_of(rec, rec.heap.dict_record(keywords))
        return call(rec, function, [*items_of(rec, first), *args], {**preset, **kwargs})
    method = rec.heap.class_attribute(kind, "__call__")
    if method is not None and type(method.value) is FunctionType:
        return call(rec, method, [callee, *args], kwargs)
    if method is None:
        raise Break(Reason.RAISES, f"Calling a {type_name(real)}")
    raise _unknown(real)


def call_unpacked(rec: Recorder, callee: Variable, args: Variable, kwargs: Variable | None) -> Any:
    keywords = {} if kwargs is None else entries_of(rec, rec.heap.dict_record(kwargs))
    if any(type(name) is not str for name in keywords):
        raise Break(Reason.RAISES, "A keyword that is not a string")
    try:
        items = items_of(rec, args)
    except NeedsItems:
        items = None
    if items is None:
        return rec.invoke(polyfills.call_with_items, callee, args, **keywords)
    return call(rec, callee, items, keywords)


def _follow_rule(
    rec: Recorder, callee: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Any:
    try:
        return RULES[id(callee.value)][1](rec, *args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise
        # The rule was never entered, so these are arguments that it does not cover.
        raise Break(Reason.UNMODELLED, f"this form of {describe(callee.value)}()") from None
    except NeedsItems as needs:
        if needs.iterable not in args:
            raise
        index = list(args).index(needs.iterable)
    return rec.invoke(polyfills.drained, callee, index, *args, **kwargs)


def _unbind(rec: Recorder, method: Variable) -> tuple[Variable, Variable]:
    """The function and the receiver of a method that was bound before the segment."""
    real = method.value
    if type(real) is MethodType:
        fields = rec.heap.fields(method)
        return fields.get(_FUNCTION, method.label), fields.get(_SELF)
    descriptor = primitives.class_attribute(type(real.__self__), real.__name__)
    if id(descriptor) not in RULES:
        raise _unknown(real)
    receiver = rec.segment.derive(real.__self__, "{0}.__self__", method)
    rec.type_of(receiver)
    operands = method, rec.constant(descriptor), receiver
    if not rec.segment.holds(
        real == descriptor.__get__(receiver.value), "{0} == {1}.__get__({2})", *operands
    ):
        raise _unknown(real)
    return operands[1], receiver


def _unknown(callee: Any) -> Break:
    name = callable_name(callee)
    if callee is print or name.endswith(("IOWrapper.write", "IOWrapper.flush")):
        return Break(Reason.PRINT)
    if name in _SET_UP:
        return Break(Reason.SET_UP, _SET_UP[name])
    return Break(Reason.LIBRARY_CALL, name)


@rule(functools.partial)
def new_partial(rec: Recorder, function: Variable, /, *args: Variable, **kwargs: Variable) -> Any:
    if rec.type_of(function) is functools.partial or not callable(function.value):
        raise unmodelled("a partial of a {}", function)
    for each in args:
        rec.type_of(each)  # From 3.14 an argument could be a placeholder.
        if type_name(each.value) == "_PlaceholderType":
            raise unmodelled("a {}", each)
    operands = function, *args, *kwargs.values()
    template = call_template("{0}", 1, len(operands), kwargs)
    values = {name: each.value for name, each in kwargs.items()}
    real = functools.partial(function.value, *(each.value for each in args), **values)
    variable = rec.segment.fresh(real, template, rec.constant(functools.partial), *operands)
    keywords = rec.segment.fresh(real.keywords, "{0}.keywords", variable)
    record = rec.heap.dict_record(keywords)
    record.entries, record.complete, record.targets = dict(kwargs), True, (keywords, variable)
    parts = function, rec.heap.new_tuple(args), keywords
    rec.heap.fields(variable).fields.update(zip(_PARTIAL_FIELDS, parts, strict=True))
    return variable
