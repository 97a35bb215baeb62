"""Sets, whose members are always fixed by guards."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.translator.records import EVERYTHING
from sot_notebook.engine.translator.rules.data import by_identity, items_of, key_of
from sot_notebook.engine.translator.rules.scalars import compute
from sot_notebook.engine.translator.rules.table import family, methods, rule
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder


def _members(rec: Recorder, source: Variable) -> Variable:
    """`source` itself once its members are fixed: how a set is made decides its order."""
    for item in items_of(rec, source):
        key_of(rec, item)
    return source


@rule(primitives.build_set)
def build_set(rec: Recorder, *items: Variable) -> Variable:
    return to_set(rec, rec.heap.new_tuple(items))


@rule(set)
def to_set(rec: Recorder, source: Variable | None = None, /) -> Variable:
    if source is None:
        return rec.segment.fresh(set(), "set()")
    return rec.segment.fresh(set(_members(rec, source).value), "set({0})", source)


@rule(frozenset)
def to_frozenset(rec: Recorder, source: Variable | None = None, /) -> Variable:
    return rec.constant(frozenset(_members(rec, source).value if source else ()))


@rule(set.__contains__)
def contains(rec: Recorder, members: Variable, member: Variable, /) -> Variable:
    return rec.constant(rec.heap.set_record(members).contains(key_of(rec, member)))


@rule(set.__len__)
def length(rec: Recorder, members: Variable, /) -> Variable:
    return rec.constant(len(items_of(rec, members)))


@family(set.add, set.discard, set.remove)
def change_member(method: Any, rec: Recorder, members: Variable, member: Variable, /) -> Variable:
    record = rec.heap.set_record(members)
    if method is set.add and not record.complete and not record.read:
        member = key_of(rec, member, may_vary=True)
    else:
        member = key_of(rec, member)
    if method is set.remove and not record.contains(member):
        rec.fail(method, members, member)
    method(members.value, member.value)
    record.log_call(method, member, key=member.value if member.known else EVERYTHING)
    return rec.constant(None)


@family(*methods(set, "update difference_update __ior__ __iand__ __isub__ __ixor__"))
def update(method: Any, rec: Recorder, members: Variable, source: Variable, /) -> Variable:
    record = rec.heap.set_record(members)
    result = method(members.value, _members(rec, source).value)
    record.log_call(method, source)
    return members if result is members.value else rec.constant(result)


@family(
    *methods(
        set,
        "copy union intersection difference symmetric_difference issubset issuperset isdisjoint",
    )
)
def algebra(method: Any, rec: Recorder, /, *operands: Variable) -> Variable:
    return compute(rec, method, operands, other=by_identity)
