"""`copy.copy` and `copy.deepcopy` of containers, and of instances that leave copying to Python."""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.translator.heap import is_mutable_class
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules.data import entries_of, items_of
from sot_notebook.engine.translator.rules.table import rule, unmodelled
from sot_notebook.engine.translator.runtime import vars_of
from sot_notebook.engine.translator.segment import Kinds
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_ATOMS = Kinds(type(None), bool, int, float, complex, str, bytes, range, type, FunctionType)
_HOOKS = (
    "__copy__", "__deepcopy__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__",
    "__getnewargs__", "__getnewargs_ex__", "__new__", "__getattr__", "__getattribute__", "__del__",
)  # fmt: skip
_MAX_OBJECTS = 32
"""In a deep copy. Each is guarded to be another object than the rest."""


@rule(copy.copy)
def shallow(rec: Recorder, original: Variable, /) -> Any:
    kind = rec.type_of(original)
    if kind in _ATOMS or kind is tuple:
        return original
    method = rec.heap.class_attribute(kind, "__copy__")
    if method is not None and rec.type_of(method) is FunctionType:
        return rec.invoke(method, original)
    if kind is set:
        return rec.invoke(set.copy, original)
    return _rebuilt(rec, original, lambda part: part)


@rule(copy.deepcopy)
def deep(rec: Recorder, original: Variable, /) -> Variable:
    copies: dict[Variable, Variable | None] = {}

    def copy_of(variable: Variable) -> Variable:
        if rec.type_of(variable) in _ATOMS:
            return variable
        # An object that is reached twice is copied once.
        for earlier, made in copies.items():
            if rec.segment.identical(variable, earlier):
                if made is None:
                    raise unmodelled("a copy of a {} that holds itself", variable)
                return made
        if len(copies) == _MAX_OBJECTS:
            raise Break(Reason.BULK, "nested container")
        copies[variable] = None
        made = copies[variable] = _rebuilt(rec, variable, copy_of)
        return made

    return copy_of(original)


def _rebuilt(rec: Recorder, original: Variable, part: Callable[[Variable], Variable]) -> Variable:
    kind, heap = type(original.value), rec.heap
    if kind is list:
        return heap.new_list([*map(part, items_of(rec, original))])
    if kind is tuple:
        items = items_of(rec, original)
        parts = tuple(map(part, items))
        return original if parts == items else heap.new_tuple(parts)
    if kind is dict:
        entries = entries_of(rec, heap.dict_record(original))
        if all(type(key) in _ATOMS for key in entries):
            return heap.new_dict([(key, part(item)) for key, item in entries.items()])
    elif _is_plain_class(rec, kind):
        entries = entries_of(rec, heap.namespace(original, vars_of(original.value)))
        attributes = [(rec.constant(name), part(item)) for name, item in entries.items()]
        made: Variable = rec.invoke(object.__new__, kind)
        namespace = heap.namespace(made, vars_of(made.value))
        for name, item in attributes:
            namespace.set(name, item)
        return made
    raise unmodelled("a copy of a {}", original)


def _is_plain_class(rec: Recorder, cls: type) -> bool:
    """Whether an instance is nothing but its `__dict__`, and has no say in how it is copied."""
    if type(cls) is not type or cls in copyreg.dispatch_table:
        return False
    if any(not is_mutable_class(base) or "__slots__" in vars(base) for base in cls.__mro__[:-1]):
        return False
    found = {name: rec.heap.class_attribute(cls, name) for name in _HOOKS}
    return cls is not object and all(
        (MISSING if hook is None else rec.pin(hook)) is primitives.class_attribute(object, name)
        for name, hook in found.items()
    )
