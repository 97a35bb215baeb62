"""Globals, cell variables and imports."""

from __future__ import annotations

import sys
from types import CellType, ModuleType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.interpreter.transparency import is_transparent
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import DictRecord
from sot_notebook.engine.translator.rules.functions import field_of
from sot_notebook.engine.translator.rules.table import family, rule, unmodelled
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

CONTENTS = vars(CellType)["cell_contents"]


def _namespace(rec: Recorder, variable: Variable) -> DictRecord:
    if type(variable.value) is not dict:
        rec.type_of(variable)
        raise unmodelled("a {} as a namespace", variable)
    variable.typed = True  # Hardly ever another type, and `cells` checks that of a cell.
    record = rec.heap.dict_record(variable)
    record.prefix = record.prefix or ""
    return record


@rule(primitives.load_name)
def load_name(rec: Recorder, function: Variable, name: Variable, *first: Variable) -> Variable:
    if is_transparent(function.value.__code__):
        return rec.constant(primitives.load_name(function.value, name.value))
    sources: tuple[Variable | str, ...] = *first, "__globals__", "__builtins__"
    for source in sources:
        scope = field_of(rec, function, source) if isinstance(source, str) else source
        if found := _namespace(rec, scope).get(name):
            return found
    rec.fail(primitives.raise_undefined, name)


@rule(primitives.globals_of)
def globals_of(rec: Recorder, function: Variable) -> Variable:
    return field_of(rec, function, "__globals__")


@rule(primitives.store_name)
def store_name(rec: Recorder, value: Variable, scope: Variable, name: Variable) -> Variable:
    _namespace(rec, scope).set(name, value)
    return rec.constant(None)


@rule(primitives.delete_name)
def delete_name(rec: Recorder, scope: Variable, name: Variable) -> Variable:
    if _namespace(rec, scope).get(name) is None:
        rec.fail(primitives.raise_undefined, name)
    _namespace(rec, scope).delete(name)
    return rec.constant(None)


@family(primitives.raise_unbound_local, primitives.raise_undefined)
def raise_for_name(function: Any, rec: Recorder, name: Variable) -> Variable:
    rec.fail(function, name)


@rule(primitives.make_cell)
def make_cell(rec: Recorder, value: Variable) -> Variable:
    operands = rec.constant(primitives.make_cell), value
    cell = rec.segment.fresh(primitives.make_cell(value.value), "{0}({1})", *operands)
    rec.heap.fields(cell).fields[CONTENTS] = value
    return cell


@rule(primitives.contents_of)
def contents_of(rec: Recorder, cell: Variable) -> Variable:
    cell.typed = True  # The compiler put it in a cell's slot.
    return rec.heap.fields(cell).get(CONTENTS, cell.label)


@rule(primitives.load_cell)
def load_cell(rec: Recorder, cell: Variable, name: Variable, free: Variable) -> Variable:
    value = contents_of(rec, cell)
    if rec.segment.is_missing(value):
        rec.fail(primitives.load_cell, cell, name, free)
    return value


@rule(primitives.store_cell)
def store_cell(rec: Recorder, value: Variable, cell: Variable) -> Variable:
    cell.typed = True
    rec.heap.fields(cell).set(CONTENTS, value)
    return rec.constant(None)


@rule(primitives.import_name)
def import_name(
    rec: Recorder, level: Variable, wanted: Variable, function: Variable, name: Variable
) -> Variable:
    """An import that has nothing left to load is a read of `sys.modules`."""
    module = sys.modules.get(name.value)
    names = wanted.value or ()
    if (
        level.value
        or type(module) is not ModuleType
        or any(each not in vars(module) for each in names)
    ):
        raise Break(Reason.SET_UP, "an import")
    modules = rec.segment.derive(sys.modules, "{0}.modules", rec.constant(sys), label="sys.modules")
    record = rec.heap.dict_record(modules)
    found = record.get(name)
    assert found is not None
    for each in names:
        rec.invoke(getattr, found, each)
    top = found if names else record.get(rec.constant(name.value.partition(".")[0]))
    if top is None:
        raise Break(Reason.SET_UP, "an import")
    return top
