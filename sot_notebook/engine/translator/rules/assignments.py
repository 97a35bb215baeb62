"""Setting and deleting attributes. A deletion is the setting of MISSING."""

from __future__ import annotations

from types import FunctionType, MemberDescriptorType, TracebackType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.interpreter import raising
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.heap import is_mutable_class
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules import tensors
from sot_notebook.engine.translator.rules.attributes import (
    FIELDS,
    ORDINARY,
    accessor_of,
    is_data_descriptor,
    name_of,
    namespace_of,
    slot_of,
)
from sot_notebook.engine.translator.rules.data import TENSORS
from sot_notebook.engine.translator.rules.table import family, rule, unmodelled
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder


@rule(setattr)
def set_attribute(rec: Recorder, owner: Variable, name: Variable, value: Variable, /) -> Any:
    text, kind = name_of(rec, name), rec.type_of(owner)
    deleting = value.value is MISSING
    if kind in TENSORS:
        return tensors.set_attribute(rec, owner, text, value)
    setter = slot_of(rec, kind, "__delattr__" if deleting else "__setattr__")
    if isinstance(setter, Variable):
        return rec.invoke(polyfills.call_for_effect, setter, owner, name, *[value][deleting:])
    if setter is type:
        return set_on_class(rec, owner, name, value)
    if setter not in ORDINARY:
        raise unmodelled("setting an attribute of a {}", owner)
    return _set_ordinary(rec, owner, text, value)


@rule(delattr)
def delete_attribute(rec: Recorder, owner: Variable, name: Variable, /) -> Any:
    return set_attribute(rec, owner, name, rec.constant(MISSING))


@family(object.__setattr__, object.__delattr__)
def set_plainly(
    function: Any, rec: Recorder, owner: Variable, name: Variable, *value: Variable
) -> Any:
    if len(value) != (function is object.__setattr__) or issubclass(
        rec.type_of(owner), type | Tensor
    ):
        raise unmodelled("this use of object.__setattr__ on a {}", owner)
    return _set_ordinary(
        rec, owner, name_of(rec, name), value[0] if value else rec.constant(MISSING)
    )


@rule(type.__setattr__)
def set_on_class(rec: Recorder, owner: Variable, name: Variable, value: Variable, /) -> Any:
    text, meta = name_of(rec, name), rec.type_of(owner)
    ordinary = issubclass(meta, type) and is_mutable_class(owner.value)
    if not ordinary or value.value is MISSING or rec.heap.class_attribute(meta, text):
        raise Break(Reason.UNMODELLED, f"changing {text} on a class")
    rec.heap.set_class_attribute(rec.pin(owner), text, value)
    return rec.constant(None)


def _set_ordinary(rec: Recorder, owner: Variable, name: str, value: Variable) -> Any:
    shared = rec.heap.class_attribute(rec.type_of(owner), name)
    if shared is not None and is_data_descriptor(rec, shared):
        return _set_through(rec, shared, owner, value)
    namespace, key = namespace_of(rec, owner), rec.constant(name)
    if namespace is None or (value.value is MISSING and namespace.get(key) is None):
        raise Break(Reason.RAISES, f"Changing the attribute {name}")
    if value.value is MISSING:
        namespace.delete(key)
    else:
        namespace.set(key, value)
    return rec.constant(None)


def _set_through(rec: Recorder, descriptor: Variable, owner: Variable, value: Variable) -> Any:
    kind, deleting = rec.type_of(descriptor), value.value is MISSING
    args = (owner,) if deleting else (owner, value)
    if kind is property:
        accessor = accessor_of(rec, descriptor, "fdel" if deleting else "fset", *args)
        return rec.invoke(polyfills.call_for_effect, accessor.function, *args)
    if kind in FIELDS:
        return _write_field(rec, rec.pin(descriptor), owner, value)
    method = rec.heap.class_attribute(kind, "__delete__" if deleting else "__set__")
    if method is None or type(method.value) is not FunctionType:
        raise unmodelled("setting through a {}", descriptor)
    return rec.invoke(polyfills.call_for_effect, method, descriptor, *args)


def _write_field(rec: Recorder, descriptor: Any, owner: Variable, value: Variable) -> Variable:
    name, fields = descriptor.__name__, rec.heap.fields(owner)
    is_slot = type(descriptor) is MemberDescriptorType and is_mutable_class(descriptor.__objclass__)
    if value.value is MISSING:
        valid = is_slot and not rec.segment.is_missing(fields.get(descriptor))
    else:
        valid = is_slot or _accepts(name, rec.type_of(value))
    if not valid:
        raise unmodelled(f"this change to {{}}.{name}", owner)
    if descriptor is raising.CAUSE:
        return rec.invoke(raising.set_cause, owner, value)  # type: ignore[no-any-return]
    fields.set(descriptor, value)
    return rec.constant(None)


def _accepts(name: str, kind: type) -> bool:
    """Whether a field of an exception or a cell would store a value of this type as it is."""
    if name in ("__cause__", "__context__"):
        return kind is type(None) or issubclass(kind, BaseException)
    if name == "__traceback__":
        return kind is type(None) or kind is TracebackType
    return {"args": tuple, "__suppress_context__": bool, "cell_contents": kind}.get(name) is kind
