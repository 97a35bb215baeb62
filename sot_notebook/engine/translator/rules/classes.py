"""Making instances, and asking about types."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from types import FunctionType, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import patterns, primitives
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.describe import callable_name, describe
from sot_notebook.engine.translator.heap import is_mutable_class
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules.data import items_of
from sot_notebook.engine.translator.rules.table import family, rule, unmodelled
from sot_notebook.engine.translator.variables import Stage, Variable
from sot_notebook.support.frames import is_library

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder


def instantiate(
    rec: Recorder, callee: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Any:
    cls = rec.pin(callee)
    maker = rec.heap.class_attribute(type(cls), "__call__")
    assert maker is not None
    if type(maker.value) is FunctionType:
        return rec.invoke(maker, callee, *args, **kwargs)
    if rec.pin(maker) is not vars(type)["__call__"] or not is_mutable_class(cls):
        raise Break(Reason.LIBRARY_CALL, callable_name(cls))
    return construct(rec, callee, *args, **kwargs)


@rule(vars(type)["__call__"])
def construct(rec: Recorder, callee: Variable, /, *args: Variable, **kwargs: Variable) -> Any:
    cls = rec.pin(callee)
    if polyfills.is_subclass(cls, Layer):
        raise Break(Reason.SET_UP, f"{describe(cls)}()")
    if rec.heap.class_attribute(cls, "__del__") is not None:
        raise Break(Reason.FINALIZER, describe(cls))
    return rec.invoke(polyfills.construct, callee, *args, **kwargs)


@family(object.__new__, object.__init__)
def plain_object(
    function: Any, rec: Recorder, first: Variable, /, *args: Variable, **kwargs: Variable
) -> Variable:
    """Record a call of `object.__new__` or `object.__init__`.

    Neither looks at the other arguments: whether there are any decides if it raises.
    """
    making = function is object.__new__
    cls = rec.pin(first) if making else rec.type_of(first)
    if making and rec.heap.class_attribute(cls, "__del__") is not None:
        raise Break(Reason.FINALIZER, describe(cls))
    try:
        real = function(first.value, *args, **kwargs)
    except TypeError:
        raise Break(Reason.RAISES, f"{describe(cls)}()") from None
    return rec.segment.fresh(real, "object.__new__({0})", first) if making else rec.constant(None)


@rule(object)
def new_object(rec: Recorder) -> Variable:
    return rec.segment.fresh(object(), "object()")


@rule(SimpleNamespace)
def new_namespace(rec: Recorder, /, **attributes: Variable) -> Variable:
    variable = rec.segment.fresh(SimpleNamespace(), "{0}()", rec.constant(SimpleNamespace))
    namespace = rec.heap.namespace(variable, vars(variable.value))
    for name, value in attributes.items():
        namespace.set(rec.constant(name), value)
    return variable


@rule(tuple.__new__)
def new_named_tuple(rec: Recorder, callee: Variable, items: Variable, /) -> Variable:
    cls = rec.pin(callee)
    if not (issubclass(type(cls), type) and polyfills.is_subclass(cls, tuple)):
        raise Break(Reason.RAISES, "tuple.__new__")
    plain = rec.heap.new_tuple(items_of(rec, items))
    real = tuple.__new__(cls, plain.value)
    variable = rec.segment.fresh(real, "tuple.__new__({0}, {1})", callee, plain)
    variable.parts = plain.parts
    return variable


@family(type, callable, patterns.is_sequence, patterns.is_mapping)
def ask_of_type(function: Any, rec: Recorder, value: Variable, /) -> Variable:
    kind = rec.type_of(value)
    if function is callable:
        return rec.constant(rec.heap.class_attribute(kind, "__call__") is not None)
    return rec.constant(function(value.value))


@family(polyfills.is_subclass, patterns.matches_itself)
def ask_of_classes(function: Any, rec: Recorder, *classes: Variable) -> Variable:
    return rec.constant(function(*map(rec.pin, classes)))


@rule(isinstance)
def is_instance(rec: Recorder, value: Variable, classes: Variable, /) -> Variable:
    kind = rec.type_of(value)
    if primitives.class_attribute(kind, "__class__") is not vars(object)["__class__"]:
        raise unmodelled("the __class__ of {}", value)
    return rec.constant(_inherits(rec, kind, classes, "__instancecheck__"))


@rule(issubclass)
def is_subclass(rec: Recorder, cls: Variable, classes: Variable, /) -> Variable:
    if not issubclass(rec.type_of(cls), type):
        raise unmodelled("issubclass() of a {}", cls)
    return rec.constant(_inherits(rec, rec.pin(cls), classes, "__subclasscheck__"))


def _inherits(rec: Recorder, cls: type, classes: Variable, check: str) -> bool:
    meta = rec.type_of(classes)
    if meta is tuple:
        return any(_inherits(rec, cls, each, check) for each in rec.heap.tuple_items(classes))
    if meta is UnionType:
        members = rec.segment.derive(classes.value.__args__, "{0}.__args__", classes)
        if classes.stage is Stage.CONSTANT:
            members = rec.constant(members.value)
        return _inherits(rec, cls, members, check)
    method = primitives.class_attribute(meta, check)
    if method is vars(type)[check]:
        return polyfills.is_subclass(cls, rec.pin(classes))
    if method is vars(abc.ABCMeta)[check] and _hook_is_standard(classes.value):
        # A class can be registered with an abstract base at any time.
        answer = issubclass(cls, rec.pin(classes))
        return rec.segment.holds(answer, "issubclass({0}, {1})", rec.constant(cls), classes)
    raise unmodelled(f"the {check} of {{}}", classes)


def _hook_is_standard(cls: type) -> bool:
    hook = primitives.class_attribute(cls, "__subclasshook__")
    return type(hook) is not classmethod or is_library(hook.__func__.__code__.co_filename)
