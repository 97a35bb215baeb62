"""Iterators, and the builtins that consume them."""

from __future__ import annotations

import functools
import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.interpreter.generators import idle
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.translator import polyfills
from sot_notebook.engine.translator.describe import describe
from sot_notebook.engine.translator.heap import is_mutable_class
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import LONG, Record
from sot_notebook.engine.translator.rules.data import (
    VIEWS,
    View,
    concrete,
    entries_of,
    is_lazy,
    items_of,
    iteration_break,
    view_item,
)
from sot_notebook.engine.translator.rules.scalars import compute
from sot_notebook.engine.translator.rules.table import family, rule, unmodelled
from sot_notebook.engine.translator.segment import SCALARS, Kinds, call_template
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

_SAMPLES: tuple[Any, ...] = (
    [],
    (),
    range(1),
    range(1 << 70),
    "",
    "é",
    b"",
    {},
    {}.values(),
    {}.items(),
    set(),
    deque(),
)
LOOP_ITERATORS = Kinds(
    *(type(iter(sample)) for sample in _SAMPLES),
    type(reversed([])), reversed, enumerate, zip, itertools.count, itertools.repeat,
    itertools.product, itertools.permutations, itertools.combinations,
)  # fmt: skip
"""Iterators that a loop may advance between segments without that counting as a break."""
_ITERATOR_MODULES = "builtins", "itertools", "collections", "_collections"


class Cursor(Record):
    """A builtin's iterator. `items` gives the Variables in step with the real one."""

    items: Iterator[Variable]
    checks: tuple[Callable[[], None], ...]
    """Each raises Break if the two might no longer be in step."""


class Adapter(Record):
    """An iterator that may run Python code. The polyfill `step` gives its next item."""

    step: Callable[..., Any]
    inner: tuple[Variable, ...]


def new_cursor(
    rec: Recorder,
    function: Any,
    items: Iterator[Variable],
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable],
    *checks: Callable[[], None],
) -> Variable:
    """Really call `function`, whose iterator will give the values of `items`."""
    variable = _make(rec, function, args, kwargs)
    cursor = rec.heap.record(variable, Cursor)
    cursor.items, cursor.checks = items, checks
    for each in args:
        if inner := rec.heap.find(each, Cursor):
            cursor.targets += inner.targets
            cursor.checks += inner.checks
    return variable


def is_iterator(rec: Recorder, variable: Variable) -> bool:
    return primitives.class_attribute(rec.type_of(variable), "__next__") is not MISSING


def _make(
    rec: Recorder, function: Any, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Variable:
    operands = *args, *kwargs.values()
    template = call_template("{0}", 1, len(operands), kwargs)
    try:
        real = function(*(each.value for each in args), **{k: v.value for k, v in kwargs.items()})
    except TypeError:
        raise Break(Reason.RAISES, f"{describe(function)}()") from None
    return rec.segment.fresh(real, template, rec.constant(function), *operands)


@family(iter, reversed)
def iterate(function: Any, rec: Recorder, source: Variable, /) -> Any:
    kind = rec.type_of(source)
    method = rec.heap.class_attribute(kind, f"__{function.__name__}__")
    if method is not None and type(method.value) is FunctionType:
        return rec.invoke(method, source)
    standard = not is_mutable_class(kind) and kind.__module__ in _ITERATOR_MODULES
    if function is iter and standard and hasattr(kind, "__next__"):
        return source
    if function is reversed and method is None and kind is not tuple and kind is not str:
        raise unmodelled("reversed() of a {}", source)
    return new_cursor(rec, function, _follow(rec, function, source, method), [source], {})


def _follow(
    rec: Recorder, function: Any, source: Variable, method: Variable | None
) -> Iterator[Variable]:
    """The Variables that an iterator will give. Like the real one, it sees later changes."""
    kind, real = type(source.value), source.value
    owner = getattr(method and rec.pin(method), "__objclass__", None)
    in_loop = rec.vm.frames[-1].instruction.opname == "GET_ITER"
    try:
        if owner is list:
            return function(rec.heap.list_record(source).open())  # type: ignore[no-any-return]
        if kind is deque:
            return function(rec.heap.deque_record(source).open())  # type: ignore[no-any-return]
        if kind is range:
            if real[LONG:] or (in_loop and source.label in rec.segment.history.restless):
                raise Break(Reason.BULK, "range")
            return map(rec.constant, function(concrete(rec, source)))
        view = rec.heap.find(source, View) if kind in VIEWS else None
        if view or owner in (dict, OrderedDict):
            entries = entries_of(rec, view.source if view else rec.heap.dict_record(source))
            shown = view.method if view else "keys"
            return (view_item(rec, shown, *entry) for entry in function(entries.items()))
        return function(items_of(rec, source))  # type: ignore[no-any-return]
    except Break as stop:
        # A long loop is cached one turn at a time.
        if stop.reason is Reason.BULK and in_loop:
            raise Break(None) from None
        raise


@rule(next)
def next_item(rec: Recorder, iterator: Variable, default: Variable | None = None, /) -> Any:
    kind, fallback = rec.type_of(iterator), default or rec.constant(polyfills.NO_DEFAULT)
    if cursor := rec.heap.find(iterator, Cursor):
        return _advance(rec, cursor, default)
    if rec.frames.frame_of(iterator) is not None:
        return rec.invoke(polyfills.next_of_generator, iterator, fallback)
    if adapter := rec.heap.find(iterator, Adapter):
        return rec.invoke(polyfills.next_or, adapter.step, fallback, *adapter.inner)
    method = rec.heap.class_attribute(kind, "__next__")
    if method is not None and type(method.value) is FunctionType:
        return rec.invoke(polyfills.next_or, method, fallback, iterator)
    top = rec.vm.frames[-1]
    if kind in LOOP_ITERATORS and (top.program.transparent or top.instruction.opname == "FOR_ITER"):
        raise Break(None)
    raise iteration_break(iterator.value)


def _advance(rec: Recorder, cursor: Cursor, default: Variable | None) -> Variable:
    for check in cursor.checks:
        check()
    end = () if default is None else (rec.constant(MISSING),)
    real = rec.attempt(next, cursor.variable, *end, targets=cursor.targets)
    rec.segment.effect(cursor.targets, "next({0}, None)", cursor.variable)
    item = next(cursor.items, None)
    assert (item is None) == (real is MISSING)
    return item or default  # type: ignore[return-value]


_STEPS: dict[type, Callable[..., Any]] = {
    zip: polyfills.step_zip,
    enumerate: polyfills.step_enumerate,
    map: polyfills.step_map,
    filter: polyfills.step_filter,
}


@family(*_STEPS)
def adapt(function: Any, rec: Recorder, /, *args: Variable, **kwargs: Variable) -> Any:
    first = 1 if function in (map, filter) else 0
    last = 1 if function is enumerate else len(args)
    sources = args[first:last]
    if not all(is_iterator(rec, each) for each in sources):
        return rec.invoke(polyfills.over_iterators, function, first, last, *args, **kwargs)
    for each in sources:
        if is_mutable_class(type(each.value)):
            raise unmodelled(f"{function.__name__}() of a {{}}", each)
    options = [concrete(rec, each) for each in (*args[last:], *kwargs.values())]
    cursors = [cursor for each in sources if (cursor := rec.heap.find(each, Cursor))]
    if first == 0 and sources and len(cursors) == len(sources):
        rows: Iterator[Any] = zip(
            *(cursor.items for cursor in cursors), strict=any(options) and function is zip
        )
        if function is enumerate:
            rows = ((rec.constant(index), *row) for index, row in enumerate(rows, *options))
        return new_cursor(rec, function, map(rec.heap.new_tuple, rows), args, kwargs)
    if not any(each.fresh for each in sources):
        raise (
            Break(None)
            if all(type(each.value) in LOOP_ITERATORS for each in sources)
            else iteration_break(sources[0].value)
        )
    if any(options) if function is not enumerate else rec.frames.frame_of(args[0]) is None:
        raise unmodelled(f"this {function.__name__}() of a {{}}", sources[0])
    variable = _make(rec, function, args, kwargs)
    adapter = rec.heap.record(variable, Adapter)
    adapter.step, adapter.inner = _STEPS[function], args
    if function is enumerate:
        adapter.inner = variable, args[0]
    return variable


@rule(idle)
def count_on(rec: Recorder, counter: Variable) -> Variable:
    if rec.heap.find(counter, Adapter) is None:
        raise Break(None)
    rec.segment.effect([counter], "idle({0})", counter)
    return rec.constant(idle(counter.value))


@family(any, all)
def test_items(function: Any, rec: Recorder, items: Variable, /) -> Any:
    _check_iterable(rec, items)
    return rec.invoke(polyfills.any_of if function is any else polyfills.all_of, items)


@rule(sum)
def total(rec: Recorder, items: Variable, /, start: Variable | None = None) -> Any:
    args = [items] if start is None else [items, start]
    if _check_iterable(rec, items) and (start is None or rec.type_of(start) in SCALARS):
        return compute(rec, sum, [rec.heap.new_tuple(items_of(rec, items)), *args[1:]])
    if start is not None and issubclass(rec.type_of(start), str | bytes):
        raise Break(Reason.RAISES, "sum()")
    return rec.invoke(polyfills.total, *args)


@rule(functools.reduce)
def reduce(rec: Recorder, function: Variable, items: Variable, /, *initial: Variable) -> Any:
    if len(initial) > 1:
        raise Break(Reason.RAISES, "reduce()")
    _check_iterable(rec, items)
    return rec.invoke(polyfills.reduce, function, items, *initial)


@family(min, max)
def extreme(
    function: Any, rec: Recorder, first: Variable, /, *rest: Variable, **options: Variable
) -> Any:
    if not options.keys() <= ({"key"} if rest else {"key", "default"}):
        raise Break(Reason.RAISES, f"{function.__name__}()")
    items = rec.heap.new_tuple((first, *rest)) if rest else first
    if _check_iterable(rec, items) and not options:
        return compute(rec, function, [rec.heap.new_tuple(items_of(rec, items))])
    return rec.invoke(polyfills.extreme, function, items, **options)


def _check_iterable(rec: Recorder, items: Variable) -> bool:
    """Break unless it can be iterated here. True if it is a container of scalars."""
    rec.type_of(items)
    if is_lazy(rec, items):
        return False
    return all(rec.type_of(each) in SCALARS for each in items_of(rec, items))


@rule(sorted)
def sort(
    rec: Recorder,
    source: Variable,
    /,
    *,
    key: Variable | None = None,
    reverse: Variable | None = None,
) -> Any:
    items, reverse = items_of(rec, source), reverse or rec.constant(False)
    if key is not None and rec.type_of(key) is not type(None):
        return rec.invoke(polyfills.sorted_by, rec.heap.new_list(items), key, reverse)
    keys = items
    if all(rec.type_of(each) is tuple and each.value for each in items):
        # Pairs with distinct names are ordered by those, whatever else they hold.
        names = [rec.heap.tuple_items(each)[0] for each in items]
        if all(rec.type_of(each) is str for each in names) and len(
            {concrete(rec, each) for each in names}
        ) == len(names):
            keys = names
    order = compute(rec, polyfills.order_of, [rec.heap.new_tuple(keys), reverse])
    return rec.heap.new_list([items[index] for index in order.value])
