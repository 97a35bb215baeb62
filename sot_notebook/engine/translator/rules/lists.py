"""Lists and tuples."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.describe import type_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import LONG
from sot_notebook.engine.translator.rules.data import (
    by_identity,
    concrete,
    is_lazy,
    items_of,
    snapshot,
)
from sot_notebook.engine.translator.rules.scalars import compute
from sot_notebook.engine.translator.rules.table import family, methods, rule, unmodelled
from sot_notebook.engine.translator.segment import SCALARS
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder


@rule(primitives.build_tuple)
def build_tuple(rec: Recorder, *items: Variable) -> Variable:
    return rec.heap.new_tuple(items)


@rule(primitives.build_list)
def build_list(rec: Recorder, *items: Variable) -> Variable:
    return rec.heap.new_list(items)


@rule(tuple)
def to_tuple(rec: Recorder, source: Variable | None = None, /) -> Variable:
    if source is not None and rec.type_of(source) is tuple:
        return source
    return rec.heap.new_tuple(items_of(rec, source) if source else ())


@rule(list)
def to_list(rec: Recorder, source: Variable | None = None, /) -> Variable:
    return rec.heap.new_list(items_of(rec, source) if source else ())


def _own_items(rec: Recorder, sequence: Variable) -> Sequence[Variable]:
    """What the builtin's own methods see, whatever a subclass overrides."""
    if issubclass(rec.type_of(sequence), tuple):
        return rec.heap.tuple_items(sequence)
    return rec.heap.list_record(sequence).open()


def _like(rec: Recorder, model: Variable, items: Sequence[Variable]) -> Variable:
    is_tuple = issubclass(type(model.value), tuple)
    return rec.heap.new_tuple(items) if is_tuple else rec.heap.new_list(items)


def _position(rec: Recorder, index: Variable) -> Any:
    real = concrete(rec, index)
    if type(real) not in (int, bool, slice):
        raise Break(Reason.RAISES, "An index that is not an integer")
    return real


@rule(list.copy)
def copy(rec: Recorder, sequence: Variable, /) -> Variable:
    return rec.heap.new_list(_own_items(rec, sequence))


@rule(list.__len__, tuple.__len__)
def length(rec: Recorder, sequence: Variable, /) -> Variable:
    if (
        issubclass(rec.type_of(sequence), list)
        and (record := rec.heap.list_record(sequence)).items is None
    ):
        if not record.appended:
            return record.first_length()
        operands = record.first_length(), rec.constant(len(record.appended))
        return compute(rec, operator.add, operands, template="{0} + {1}")
    return rec.constant(len(_own_items(rec, sequence)))


@family(list.__getitem__, tuple.__getitem__)
def get_item(method: Any, rec: Recorder, sequence: Variable, index: Variable, /) -> Variable:
    if method is list.__getitem__ and rec.type_of(index) is int:
        record, data = rec.heap.list_record(sequence), snapshot(rec, index)
        size = list.__len__(sequence.value)
        if record.items is None and not record.appended and -size <= index.value < size:
            return record.first_item(data)
        if record.items is None and data.known and -len(record.appended) <= index.value < 0:
            return record.appended[int(index.value)]
    items, position = _own_items(rec, sequence), _position(rec, index)
    rec.attempt(method, sequence, index)
    return _like(rec, sequence, items[position]) if type(position) is slice else items[position]


@family(*(each for cls in (list, tuple) for each in methods(cls, "__contains__ count")))
def search(method: Any, rec: Recorder, sequence: Variable, wanted: Variable, /) -> Any:
    items = _own_items(rec, sequence)
    if method.__name__ == "__contains__" and not _are_scalars(wanted, *items):
        return rec.invoke(polyfills.contains, rec.heap.new_tuple(items), wanted)
    return compute(rec, method, (sequence, wanted), other=by_identity)


@family(list.index, tuple.index)
def index(
    method: Any, rec: Recorder, sequence: Variable, wanted: Variable, /, *bounds: Variable
) -> Any:
    """Items are compared one at a time, since a match may come before any tensor does."""
    items = _own_items(rec, sequence)
    if not items or _are_scalars(wanted, *items):
        return compute(rec, method, (sequence, wanted, *bounds), other=by_identity)
    if len(bounds) > 2 or any(rec.type_of(each) is not int for each in bounds):
        raise Break(Reason.UNMODELLED, "this form of index()")
    start, stop = (*(concrete(rec, each) for each in bounds), None, None)[:2]
    first = slice(start, stop).indices(len(items))[0]
    searched = rec.heap.new_tuple(items[start:stop])
    return rec.invoke(polyfills.index_of, searched, wanted, first, method.__objclass__)


def _are_scalars(*variables: Variable) -> bool:
    return all(type(each.value) in SCALARS for each in variables)


@rule(list.append)
def append(rec: Recorder, target: Variable, item: Variable, /) -> Variable:
    rec.heap.list_record(target).append(item)
    return rec.constant(None)


@rule(list.extend, primitives.extend_list)
def extend(rec: Recorder, target: Variable, source: Variable, /) -> Any:
    record = rec.heap.list_record(target)
    rec.type_of(source)
    if is_lazy(rec, source):
        return rec.invoke(polyfills.extend, target, source)
    for item in items_of(rec, source):
        record.append(item)
    return rec.constant(None)


@family(*methods(list, "insert pop __setitem__ __delitem__ reverse clear"))
def change(method: Any, rec: Recorder, target: Variable, /, *args: Variable) -> Variable:
    """Make the same change to the real list and to the list of Variables."""
    record = rec.heap.list_record(target)
    items = record.open()
    shadow: list[Any] = [_position(rec, args[0]), *args[1:]] if args else []
    if len(args) == 2 and type(shadow[0]) is slice:
        shadow[1] = items_of(rec, args[1])
        args = args[0], rec.heap.new_tuple(shadow[1])
    rec.attempt(method, target, *args)
    record.log_call(method, *args)
    return method(items, *shadow) or rec.constant(None)


@rule(list.remove)
def remove(rec: Recorder, target: Variable, wanted: Variable, /) -> Any:
    if not _own_items(rec, target):
        rec.fail(list.remove, target, wanted)
    return rec.invoke(polyfills.remove, target, wanted)


@rule(list.sort)
def sort(rec: Recorder, target: Variable, /, **options: Variable) -> Any:
    if rec.type_of(target) is not list:
        raise unmodelled("sorting a {}", target)
    return rec.invoke(polyfills.sort_in_place, target, **options)


def arithmetic(rec: Recorder, name: str, in_place: bool, left: Variable, right: Variable) -> Any:
    """`+` or `*` with a list or a tuple on one side."""
    if name == "add" and in_place and type(left.value) is list:
        return rec.invoke(polyfills.extended, left, right)
    if name == "add" and type(left.value) is type(right.value):
        return _like(rec, left, [*items_of(rec, left), *items_of(rec, right)])
    sequence, count = (right, left) if type(left.value) is int else (left, right)
    if name == "add" or type(count.value) is not int or (in_place and type(left.value) is list):
        raise unmodelled("this arithmetic on a {}", sequence)
    items = items_of(rec, sequence)
    if len(items) * count.value > LONG:
        raise Break(Reason.BULK, type_name(sequence.value))
    return _like(rec, sequence, list(items) * concrete(rec, count))


@rule(primitives.unpack)
def unpack(rec: Recorder, source: Variable, before: Variable, after: Variable) -> Any:
    first, last = concrete(rec, before), concrete(rec, after)
    rec.type_of(source)
    if last is None and is_lazy(rec, source):
        return rec.invoke(polyfills.unpack_lazily, source, before)
    items = items_of(rec, source)
    if len(items) < first + (last or 0) or (last is None and len(items) > first):
        rec.fail(primitives.unpack, source, before, after)
    if last is not None:
        end = len(items) - last
        items = [*items[:first], rec.heap.new_list(items[first:end]), *items[end:]]
    return rec.heap.new_tuple(items)
