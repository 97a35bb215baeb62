"""Deques. Appending guards nothing, so that a running window does not recompile as it fills."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules.data import concrete, items_of
from sot_notebook.engine.translator.rules.table import family, methods, rule
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder


@rule(deque)
def new_deque(
    rec: Recorder, iterable: Variable | None = None, maxlen: Variable | None = None
) -> Variable:
    items = rec.heap.new_tuple(items_of(rec, iterable) if iterable else ())
    limit = rec.constant(maxlen and concrete(rec, maxlen))
    operands = rec.constant(deque), items, limit
    variable = rec.segment.fresh(rec.attempt(deque, items, limit), "{0}({1}, {2})", *operands)
    rec.heap.deque_record(variable).items = deque(rec.heap.tuple_items(items), limit.value)
    return variable


@family(deque.append, deque.appendleft)
def append(method: Any, rec: Recorder, queue: Variable, item: Variable, /) -> Variable:
    rec.heap.deque_record(queue).push(method, item)
    return rec.constant(None)


@family(deque.extend, deque.extendleft)
def extend(method: Any, rec: Recorder, queue: Variable, source: Variable, /) -> Variable:
    record = rec.heap.deque_record(queue)
    # Unlike a list, a deque is extended item by item, and a generator may look at it meanwhile.
    if rec.type_of(source) not in (list, tuple, range, deque):
        raise Break(Reason.UNMODELLED, f"this form of deque.{method.__name__}()")
    for item in items_of(rec, source):
        record.push(deque.append if method is deque.extend else deque.appendleft, item)
    return rec.constant(None)


@family(*methods(deque, "pop popleft clear rotate reverse"))
def change(method: Any, rec: Recorder, queue: Variable, /, *args: Variable) -> Variable:
    record = rec.heap.deque_record(queue)
    items, values = record.open(), [concrete(rec, each) for each in args]
    rec.attempt(method, queue, *args)
    record.log_call(method, *args)
    return method(items, *values) or rec.constant(None)


@rule(deque.__getitem__)
def get_item(rec: Recorder, queue: Variable, index: Variable, /) -> Variable:
    items, position = rec.heap.deque_record(queue).open(), concrete(rec, index)
    rec.attempt(deque.__getitem__, queue, index)
    return items[position]


@rule(deque.__len__)
def length(rec: Recorder, queue: Variable, /) -> Variable:
    return rec.constant(len(rec.heap.deque_record(queue).open()))
