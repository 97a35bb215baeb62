"""Dicts, their views, and keyword arguments."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import EVERYTHING, DictRecord
from sot_notebook.engine.translator.rules.data import (
    VIEWS,
    View,
    concrete,
    entries_of,
    items_of,
    key_of,
)
from sot_notebook.engine.translator.rules.table import family, methods, rule, unmodelled
from sot_notebook.engine.translator.segment import Kinds
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder


_PLAIN = Kinds(dict, OrderedDict, defaultdict)


def _both(names: str) -> list[Any]:
    return [*methods(dict, names), *methods(OrderedDict, names)]


def _key(rec: Recorder, record: DictRecord, key: Variable) -> Variable:
    """A key may stay dynamic as long as nothing that is known of the dict could be under it."""
    return key_of(rec, key, may_vary=not record.complete and not record.written)


def _pairs(rec: Recorder, source: Variable) -> list[tuple[Any, Variable]]:
    kind = rec.type_of(source)
    if kind in _PLAIN:
        return list(entries_of(rec, rec.heap.dict_record(source)).items())
    if rec.heap.class_attribute(kind, "keys") is not None:
        raise unmodelled("a {} as a mapping", source)
    pairs = [items_of(rec, pair) for pair in items_of(rec, source)]
    if any(len(pair) != 2 for pair in pairs):
        raise Break(Reason.RAISES, "A dict entry that is not a pair")
    return [(key_of(rec, key).value, item) for key, item in pairs]


@rule(primitives.build_dict)
def build_dict(rec: Recorder, *flat: Variable) -> Variable:
    keys = [key_of(rec, key).value for key in flat[::2]]
    return rec.heap.new_dict(zip(keys, flat[1::2], strict=True))


@rule(primitives.build_keyed_dict)
def build_keyed_dict(rec: Recorder, *items: Variable) -> Variable:
    return rec.heap.new_dict(zip(key_of(rec, items[-1]).value, items[:-1], strict=True))


@rule(dict, dict.copy)
def to_dict(rec: Recorder, source: Variable | None = None, /, **more: Variable) -> Variable:
    return rec.heap.new_dict([*(_pairs(rec, source) if source else ()), *more.items()])


@rule(OrderedDict)
def to_ordered_dict(rec: Recorder, source: Variable | None = None, /, **more: Variable) -> Variable:
    plain = to_dict(rec, source, **more)
    variable = rec.segment.fresh(OrderedDict(plain.value), "OrderedDict({0})", plain)
    record = rec.heap.dict_record(variable)
    record.entries, record.complete = dict(rec.heap.dict_record(plain).entries), True
    return variable


@rule(defaultdict)
def new_default_dict(rec: Recorder, factory: Variable, /) -> Variable:
    if not rec.invoke(callable, factory).value:
        raise unmodelled("a {} as a default factory", factory)
    operands = rec.constant(defaultdict), factory
    variable = rec.segment.fresh(defaultdict(factory.value), "{0}({1})", *operands)
    rec.heap.dict_record(variable).complete = True
    rec.heap.fields(variable).fields[vars(defaultdict)["default_factory"]] = factory
    return variable


@rule(defaultdict.__missing__)
def make_default(rec: Recorder, mapping: Variable, key: Variable, /) -> Any:
    return rec.invoke(polyfills.make_default, mapping, key)


@rule(dict.__len__)
def length(rec: Recorder, mapping: Variable, /) -> Variable:
    record = rec.heap.dict_record(mapping)
    if record.complete or record.written:
        return rec.constant(len(entries_of(rec, record)))
    record.read.add(EVERYTHING)
    label = f"len({mapping.label})"
    size = record.part(dict.__len__(mapping.value), "dict.__len__({0})", label=label)
    size.typed = True
    return size


@rule(dict.__getitem__)
def get_item(rec: Recorder, mapping: Variable, key: Variable, /) -> Any:
    record = rec.heap.dict_record(mapping)
    if found := record.get(_key(rec, record, key)):
        return found
    if hook := rec.heap.class_attribute(type(mapping.value), "__missing__"):
        return rec.invoke(hook, mapping, key)
    rec.fail(dict.__getitem__, mapping, key_of(rec, key))


@rule(dict.get)
def get(
    rec: Recorder, mapping: Variable, key: Variable, default: Variable | None = None, /
) -> Variable:
    record = rec.heap.dict_record(mapping)
    return record.get(_key(rec, record, key)) or default or rec.constant(None)


@rule(dict.__contains__)
def contains(rec: Recorder, mapping: Variable, key: Variable, /) -> Variable:
    record = rec.heap.dict_record(mapping)
    return rec.constant(record.get(_key(rec, record, key)) is not None)


@rule(*_both("__setitem__"))
def set_item(rec: Recorder, mapping: Variable, key: Variable, item: Variable, /) -> Variable:
    record = rec.heap.dict_record(mapping)
    record.set(key_of(rec, key, may_vary=not record.complete), item)
    return rec.constant(None)


def _exact(rec: Recorder, method: Any, mapping: Variable) -> DictRecord:
    """OrderedDict's compound methods go through whatever a subclass overrides."""
    if method.__objclass__ is OrderedDict and rec.type_of(mapping) is not OrderedDict:
        raise unmodelled(f"{{}}.{method.__name__}", mapping)
    return rec.heap.dict_record(mapping)


@family(*_both("pop __delitem__"))
def pop(
    method: Any, rec: Recorder, mapping: Variable, key: Variable, default: Variable | None = None, /
) -> Variable:
    record, key = _exact(rec, method, mapping), key_of(rec, key)
    found = record.get(key)
    if found is None:
        return default or rec.fail(method, mapping, key)
    record.delete(key)
    return found if method.__name__ == "pop" else rec.constant(None)


@rule(dict.popitem)
def pop_item(rec: Recorder, mapping: Variable, /) -> Variable:
    if issubclass(rec.type_of(mapping), OrderedDict):
        raise unmodelled("dict.popitem of an {}", mapping)
    return _pop_end(rec, dict.popitem, rec.heap.dict_record(mapping), True)


@rule(OrderedDict.popitem)
def pop_ordered_item(rec: Recorder, mapping: Variable, /, last: Variable | None = None) -> Variable:
    record = _exact(rec, OrderedDict.popitem, mapping)
    return _pop_end(rec, OrderedDict.popitem, record, last is None or concrete(rec, last))


def _pop_end(rec: Recorder, method: Any, record: DictRecord, last: bool) -> Variable:
    entries = list(entries_of(rec, record).items())
    if not entries:
        rec.fail(method, record.variable)
    key, item = entries[-1 if last else 0]
    record.delete(rec.constant(key))
    return rec.heap.new_tuple((rec.constant(key), item))


@rule(OrderedDict.move_to_end)
def move_to_end(
    rec: Recorder, mapping: Variable, /, key: Variable, last: Variable | None = None
) -> Variable:
    record, key = rec.heap.dict_record(mapping), key_of(rec, key)
    to_last = last is None or bool(concrete(rec, last))
    if record.get(key) is None or not issubclass(type(mapping.value), OrderedDict):
        rec.fail(OrderedDict.move_to_end, mapping, key)
    record.move_to_end(key, to_last)
    return rec.constant(None)


@family(*_both("setdefault"))
def set_default(
    method: Any, rec: Recorder, mapping: Variable, key: Variable, default: Variable | None = None, /
) -> Variable:
    record, key = _exact(rec, method, mapping), key_of(rec, key)
    found = record.get(key)
    if found is None:
        found = default or rec.constant(None)
        record.set(key, found)
    return found


def _store(rec: Recorder, record: DictRecord, pairs: Iterable[tuple[Any, Variable]]) -> Variable:
    for key, item in pairs:
        record.set(rec.constant(key), item)
    return rec.constant(None)


@family(*_both("update"))
def update(
    method: Any,
    rec: Recorder,
    mapping: Variable,
    source: Variable | None = None,
    /,
    **more: Variable,
) -> Variable:
    record = _exact(rec, method, mapping)
    return _store(rec, record, [*(_pairs(rec, source) if source else ()), *more.items()])


@family(primitives.update_dict, primitives.merge_keywords)
def merge(
    function: Any, rec: Recorder, mapping: Variable, source: Variable, *callee: Variable
) -> Variable:
    if rec.type_of(source) not in _PLAIN:
        raise unmodelled("** on a {}", source)
    record, pairs = rec.heap.dict_record(mapping), _pairs(rec, source)
    if function is primitives.merge_keywords and any(
        record.get(rec.constant(key)) for key, _ in pairs
    ):
        raise Break(Reason.RAISES, "A repeated keyword")
    return _store(rec, record, pairs)


@family(*_both("clear"))
def clear(method: Any, rec: Recorder, mapping: Variable, /) -> Variable:
    record = rec.heap.dict_record(mapping)
    method(mapping.value)
    record.entries.clear()
    record.complete, record.blurred = True, False
    record.log_call(method)
    return rec.constant(None)


@family(*_both("keys values items"))
def new_view(method: Any, rec: Recorder, mapping: Variable, /) -> Variable:
    record = _exact(rec, method, mapping)
    variable = rec.segment.fresh(method(mapping.value), "{0}({1})", rec.constant(method), mapping)
    view = rec.heap.record(variable, View)
    view.source, view.method = record, method.__name__
    return variable


@rule(type({}.keys()).__contains__)
def view_contains(rec: Recorder, keys: Variable, key: Variable, /) -> Variable:
    view = rec.heap.find(keys, View)
    if view is None:
        raise unmodelled("a {} from before the graph", keys)
    return contains(rec, view.source.variable, key)


@rule(*(vars(kind)["__len__"] for kind in VIEWS if "__len__" in vars(kind)))
def view_length(rec: Recorder, view: Variable, /) -> Variable:
    return rec.constant(len(items_of(rec, view)))
