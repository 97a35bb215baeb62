"""Reads arguments as data: containers of numbers, strings and tensors, with no behaviour."""

from __future__ import annotations

import enum
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from sot_notebook.engine.core.tensor import Parameter, Tensor
from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.translator.describe import type_name
from sot_notebook.engine.translator.heap import is_mutable_class
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import LONG, DictRecord, Record, part_of
from sot_notebook.engine.translator.rules.table import NeedsItems, unmodelled
from sot_notebook.engine.translator.segment import SCALARS, Kinds, display_template
from sot_notebook.engine.translator.variables import Stage, Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

TENSORS = Kinds(Tensor, Parameter)
VIEWS = Kinds(
    *(
        type(getattr(kind(), name)())
        for kind in (dict, OrderedDict)
        for name in ("keys", "values", "items")
    )
)


class View(Record):
    """`keys()`, `values()` or `items()` of a dict."""

    source: DictRecord
    method: str


def snapshot(
    rec: Recorder, variable: Variable, other: Callable[[Recorder, Variable], Variable] | None = None
) -> Variable:
    """A copy of the data as it is now, which replay can build before it commits anything.

    It is a constant unless something in it is dynamic. `other` deals with what is not plain data.
    """
    kind = rec.type_of(variable)
    if kind in SCALARS:
        if variable.dynamic and not variable.known:
            return variable
        return rec.constant(rec.segment.fix(variable))
    if kind is list or kind is tuple:
        items, template = items_of(rec, variable), None
    elif kind is dict:
        entries = entries_of(rec, rec.heap.dict_record(variable)).items()
        items, template = (
            [each for key, item in entries for each in (rec.constant(key), item)],
            None,
        )
    elif kind is slice:
        items, template = slice_parts(rec, variable), "slice({0}, {1}, {2})"
    elif kind is set:
        items_of(rec, variable)
        return rec.constant(set(variable.value))
    elif _is_inert(variable.value) or is_numpy_constant(variable):
        return rec.constant(rec.pin(variable))
    else:
        return (other or refuse)(rec, variable)
    parts = tuple(snapshot(rec, item, other) for item in items)
    stage = max((part.stage for part in parts), default=Stage.CONSTANT)
    template = template or display_template(kind, len(parts))
    label = template.format(*(part.label for part in parts))
    copy = Variable(variable.value, stage, template, parts, label)
    copy.inline = copy.typed = True
    return copy


def _is_inert(value: Any) -> bool:
    """Whether it is data that never changes, and is best guarded by identity."""
    kind = type(value)
    if kind is frozenset:
        return all(type(member) in SCALARS for member in value)
    return kind is DType or (kind is type and not is_mutable_class(value))


def is_numpy_constant(variable: Variable) -> bool:
    kind = type(variable.value)
    is_number = issubclass(kind, np.number) and not is_mutable_class(kind)
    return is_number and variable.stage is Stage.CONSTANT


def refuse(rec: Recorder, variable: Variable) -> Variable:
    kind = type(variable.value)
    if issubclass(kind, Tensor):
        raise Break(Reason.TENSOR_VALUE, "as a number or text")
    if is_lazy(rec, variable) or (variable.fresh and kind in VIEWS):
        raise NeedsItems(variable)
    raise unmodelled("a {} as an operand", variable)


def by_identity(rec: Recorder, variable: Variable) -> Variable:
    """Admit an object that is only hashed and compared, if its class leaves that to identity."""
    kind = type(variable.value)
    compare, hash_ = (rec.heap.class_attribute(kind, name) for name in ("__eq__", "__hash__"))
    assert compare is not None and hash_ is not None
    if rec.pin(compare) is not object.__eq__ or rec.pin(hash_) not in _IDENTITY_HASHES:
        raise unmodelled("the __eq__ or __hash__ of {}", variable)
    if variable.fresh:
        raise unmodelled("a new {} as a key", variable)
    return rec.constant(rec.pin(variable))


_IDENTITY_HASHES = object.__hash__, enum.Enum.__hash__


def fix_all(rec: Recorder, data: Variable) -> None:
    """Guard the value of everything that is still dynamic in a snapshot."""
    if data.inline:
        for part in data.operands:
            fix_all(rec, part)
    elif not data.known:
        rec.segment.fix(data)


def concrete(rec: Recorder, variable: Variable) -> Any:
    """The real value of plain data, all of it fixed by guards."""
    fix_all(rec, snapshot(rec, variable))
    return variable.value


def key_of(rec: Recorder, variable: Variable, may_vary: bool = False) -> Variable:
    """A dict key or set member: a constant or, if it may vary, a dynamic scalar."""
    data = snapshot(rec, variable, by_identity)
    if may_vary and not data.inline and not data.known:
        return data
    fix_all(rec, data)
    try:
        hash(variable.value)
    except TypeError:
        raise Break(Reason.RAISES, "Hashing the key") from None
    return rec.constant(variable.value)


def slice_parts(rec: Recorder, variable: Variable) -> Sequence[Variable]:
    if variable.parts is None:
        real = variable.value
        values = {"start": real.start, "stop": real.stop, "step": real.step}
        if variable.stage is Stage.CONSTANT:
            variable.parts = tuple(map(rec.constant, values.values()))
        else:
            variable.parts = tuple(
                part_of(rec.segment, variable, value, f"{{0}}.{name}")
                for name, value in values.items()
            )
    return variable.parts


def entries_of(rec: Recorder, record: DictRecord) -> dict[Any, Variable]:
    return record.open(lambda keys: key_of(rec, keys))


def view_item(rec: Recorder, method: str, key: Any, item: Variable) -> Variable:
    if method == "values":
        return item
    constant = rec.constant(key)
    return constant if method == "keys" else rec.heap.new_tuple((constant, item))


def items_of(rec: Recorder, variable: Variable) -> Sequence[Variable]:
    """What iterating would give, for a container that runs no code and is not used up by it."""
    kind, real = rec.type_of(variable), variable.value
    found = rec.heap.class_attribute(kind, "__iter__")
    iterate = found and (found.value if type(found.value) is FunctionType else rec.pin(found))
    if iterate is list.__iter__:
        return list(rec.heap.list_record(variable).open())
    if kind is deque:
        return list(rec.heap.deque_record(variable).open())
    if iterate is tuple.__iter__:
        return rec.heap.tuple_items(variable)
    if iterate is dict.__iter__ or iterate is OrderedDict.__iter__:
        return list(map(rec.constant, entries_of(rec, rec.heap.dict_record(variable))))
    if kind in VIEWS and (view := rec.heap.find(variable, View)):
        entries = entries_of(rec, view.source).items()
        return [view_item(rec, view.method, key, item) for key, item in entries]
    if kind is set:
        rec.heap.set_record(variable).open(lambda members: key_of(rec, members))
    elif kind is range or kind is str or kind is bytes or kind is frozenset:
        if kind is not frozenset and real[LONG:]:
            raise Break(Reason.BULK, kind.__name__)
        concrete(rec, variable)
    elif is_lazy(rec, variable):
        raise NeedsItems(variable)
    else:
        raise iteration_break(variable.value)
    return list(map(rec.constant, real))


def is_lazy(rec: Recorder, variable: Variable) -> bool:
    """Whether the recorder can iterate it, but only one item at a time."""
    kind = type(variable.value)
    if type(primitives.class_attribute(kind, "__iter__")) is FunctionType:
        return True
    return variable.fresh and primitives.class_attribute(kind, "__next__") is not MISSING


def iteration_break(iterable: Any) -> Break:
    if primitives.class_attribute(type(iterable), "__iter__") is MISSING:
        return Break(Reason.UNMODELLED, f"iteration over a {type_name(iterable)}")
    return Break(Reason.DATA, type_name(iterable))
