"""Inlining Python functions, and making new ones."""

from __future__ import annotations

import operator
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.interpreter.frame import Frame, bind
from sot_notebook.engine.interpreter.machine import ENTERED
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.interpreter.program import Program, program_for
from sot_notebook.engine.translator.describe import describe
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import LONG
from sot_notebook.engine.translator.rules import markers, policy
from sot_notebook.engine.translator.rules.table import rule
from sot_notebook.engine.translator.segment import call_template
from sot_notebook.engine.translator.variables import Stage, Variable
from sot_notebook.support.frames import is_own

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

FIELDS = {
    name: vars(FunctionType)[name]
    for name in (
        "__code__",
        "__globals__",
        "__builtins__",
        "__closure__",
        "__defaults__",
        "__kwdefaults__",
    )
}
_DEEPEST = 100
_IDLE_CALLS = 200
"""Recursion is left to Python after this many recursive calls with no tensor work."""


def field_of(rec: Recorder, function: Variable, name: str) -> Variable:
    if function.stage is Stage.CONSTANT:
        return rec.constant(getattr(function.value, name))
    label = {"__globals__": "globals()", "__builtins__": "builtins"}.get(name)
    return rec.heap.fields(function).get(FIELDS[name], label)


def inline(
    rec: Recorder, function: Variable, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Any:
    real = function.value
    code = rec.pin(field_of(rec, function, "__code__"))
    if target := markers.unwrap(rec, function):
        return rec.call(rec.vm, target, args, kwargs)
    if refusal := policy.refusal(rec, real):
        raise refusal
    program = program_for(code)
    if program.refusal is not None:
        raise Break(Reason.of(program.refusal.kind), program.refusal.what)
    _check_worth(rec, program, args)

    heap = rec.heap
    values = bind(
        code,
        args,
        kwargs,
        lambda key: _default(rec, function, key),
        heap.new_tuple,
        lambda keywords: heap.new_dict(keywords.items()),
    )
    if values is None:
        raise Break(Reason.RAISES, f"The call of {describe(real)}")
    closure = _closure(rec, function, code.co_freevars)
    values += [rec.constant(MISSING)] * (len(program.slots) - len(values) - len(closure))
    rec.vm.frames.append(Frame(program, function, [*values, *closure]))
    return ENTERED


def _check_worth(rec: Recorder, program: Program, args: Sequence[Variable]) -> None:
    frames, name = rec.vm.frames, program.code.co_name
    if name in ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"):
        source = args[0].value
        if type(source).__module__ == "builtins" and operator.length_hint(source) > LONG:
            raise Break(Reason.BULK, "comprehension")
    if program.transparent or is_own(program.code.co_filename):
        return
    if any(frame.program.code is program.code for frame in frames):
        rec.graph.idle_calls += 1
        history = rec.segment.history
        if (
            len(frames) > _DEEPEST
            or rec.graph.idle_calls > _IDLE_CALLS
            or _is_too_deep(len(frames))
        ):
            history.recursive.add(program)
        if program in history.recursive:
            raise Break(Reason.RECURSION, name)


def _is_too_deep(inlined: int) -> bool:
    """Inlined frames count towards the recursion limit, as real ones would."""
    try:
        sys._getframe(sys.getrecursionlimit() - inlined)
    except ValueError:
        return False
    return True


def _default(rec: Recorder, function: Variable, key: int | str) -> Any:
    defaults = field_of(rec, function, "__kwdefaults__" if isinstance(key, str) else "__defaults__")
    if rec.type_of(defaults) is type(None):
        return MISSING
    if isinstance(key, int):
        items = rec.heap.tuple_items(defaults)
        return items[key] if -key <= len(items) else MISSING
    return rec.heap.dict_record(defaults).get(rec.constant(key)) or MISSING


def _closure(rec: Recorder, function: Variable, names: tuple[str, ...]) -> Sequence[Variable]:
    """The guard on the code has settled how many cells there are."""
    if not names:
        return ()
    closure = field_of(rec, function, "__closure__")
    if closure.parts is None:
        closure.parts = tuple(
            rec.segment.derive(cell, f"{{0}}[{index}]", closure, label=names[index])
            for index, cell in enumerate(closure.value)
        )
    return closure.parts


@rule(primitives.make_function)
def make_function(rec: Recorder, *operands: Variable) -> Variable:
    *values, code, _, flags, maker = operands
    names = (name for flag, name in primitives.FUNCTION_PARTS if flags.value & flag)
    parts = dict(zip(names, values, strict=True))
    parts["__code__"] = code
    for name in ("__globals__", "__builtins__"):
        parts[name] = field_of(rec, maker, name)
    real = primitives.make_function(*(operand.value for operand in operands))
    template = call_template("{0}", 1, len(operands))
    function = rec.segment.fresh(real, template, rec.constant(primitives.make_function), *operands)
    function.label = real.__name__
    fields = rec.heap.fields(function).fields
    fields.update((FIELDS[name], part) for name, part in parts.items() if name in FIELDS)
    return function
