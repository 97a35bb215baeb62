"""Opcodes for constants, variables, attributes and imports."""

from __future__ import annotations

import opcode
from typing import TYPE_CHECKING

from sot_notebook.engine.interpreter import actions, primitives
from sot_notebook.engine.interpreter.actions import (
    Action,
    apply,
    call,
    copy,
    pop,
    push,
    push_function,
    push_names,
    push_slot,
    store_local,
    swap,
)
from sot_notebook.engine.interpreter.bytecode import VERSION, Instruction
from sot_notebook.engine.interpreter.opcodes.table import Actions, Refusal, always, lowers
from sot_notebook.engine.interpreter.primitives import MISSING

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.program import Program


def preamble(program: Program) -> Actions:
    """3.10 makes a frame's cells before its first instruction; later versions have MAKE_CELL."""
    cells = program.code.co_cellvars if VERSION == (3, 10) else ()
    return [action for name in cells for action in _box(program.slots.index(name))]


def method_slots(*load: Action) -> Actions:
    """Load a callable with an empty `self` slot, which moved above it in 3.13."""
    return [*load, push(MISSING)] if VERSION >= (3, 13) else [*load, push(MISSING), swap(2)]


def _load(index: int, program: Program) -> Action:
    """Transparent code may hold MISSING as a value, and never reads a variable that is unbound."""
    return push_slot(index) if program.transparent else actions.load_local(index)


def _box(index: int) -> Actions:
    return [push_slot(index), apply(primitives.make_cell, 1), store_local(index)]


def _slot(instruction: Instruction, program: Program) -> int:
    return program.slots.index(instruction.argval) if VERSION == (3, 10) else instruction.arg


def _is_free(instruction: Instruction, program: Program) -> bool:
    return _slot(instruction, program) >= len(program.slots) - len(program.code.co_freevars)


always("COPY_FREE_VARS")  # A frame is made with its closure in place.
always("LOAD_ASSERTION_ERROR", push(AssertionError))
always("PUSH_NULL", push(MISSING))
always("LOAD_BUILD_CLASS", push_function, push("__build_class__"), apply(primitives.load_name, 2))
always("SETUP_ANNOTATIONS", push_names, apply(primitives.set_up_annotations, 1), pop)


@lowers("LOAD_CONST", "LOAD_SMALL_INT")
def load_constant(instruction: Instruction, program: Program) -> Actions:
    return [push(instruction.argval)]


@lowers("LOAD_COMMON_CONSTANT")
def load_common_constant(instruction: Instruction, program: Program) -> Actions:
    return [push(vars(opcode)["_common_constants"][instruction.arg])]


@lowers("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW")
def load_local(instruction: Instruction, program: Program) -> Actions:
    return [_load(instruction.arg, program)]


@lowers("LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW")
def load_two_locals(instruction: Instruction, program: Program) -> Actions:
    return [_load(index, program) for index in divmod(instruction.arg, 16)]


@lowers("LOAD_FAST_AND_CLEAR")
def set_local_aside(instruction: Instruction, program: Program) -> Actions:
    return [push_slot(instruction.arg), push(MISSING), store_local(instruction.arg)]


@lowers("STORE_FAST")
def store_one_local(instruction: Instruction, program: Program) -> Actions:
    return [store_local(instruction.arg)]


@lowers("STORE_FAST_STORE_FAST")
def store_two_locals(instruction: Instruction, program: Program) -> Actions:
    return [store_local(index) for index in divmod(instruction.arg, 16)]


@lowers("STORE_FAST_LOAD_FAST")
def store_then_load(instruction: Instruction, program: Program) -> Actions:
    stored, loaded = divmod(instruction.arg, 16)
    return [store_local(stored), _load(loaded, program)]


@lowers("DELETE_FAST")
def delete_local(instruction: Instruction, program: Program) -> Actions:
    return [_load(instruction.arg, program), pop, push(MISSING), store_local(instruction.arg)]


@lowers("MAKE_CELL")
def make_cell(instruction: Instruction, program: Program) -> Actions:
    return _box(instruction.arg)


@lowers("LOAD_CLOSURE")
def load_closure(instruction: Instruction, program: Program) -> Actions:
    return [push_slot(_slot(instruction, program))]


@lowers("LOAD_DEREF", "DELETE_DEREF")
def load_or_delete_cell(instruction: Instruction, program: Program) -> Actions:
    cell = push_slot(_slot(instruction, program))
    operands = cell, push(instruction.argval), push(_is_free(instruction, program))
    if instruction.opname == "LOAD_DEREF":
        return [*operands, apply(primitives.load_cell, 3)]
    return [*operands, apply(primitives.delete_cell, 3), pop]


@lowers("STORE_DEREF")
def store_cell(instruction: Instruction, program: Program) -> Actions:
    return [push_slot(_slot(instruction, program)), apply(primitives.store_cell, 2), pop]


@lowers("LOAD_GLOBAL")
def load_global(instruction: Instruction, program: Program) -> Actions:
    load = push_function, push(instruction.argval), apply(primitives.load_name, 2)
    return method_slots(*load) if VERSION >= (3, 11) and instruction.arg & 1 else list(load)


@lowers("LOAD_NAME")
def load_name(instruction: Instruction, program: Program) -> Actions:
    return [push_function, push(instruction.argval), push_names, apply(primitives.load_name, 3)]


def _namespace(instruction: Instruction) -> Actions:
    if instruction.opname.endswith("_NAME"):
        return [push_names, push(instruction.argval)]
    return [push_function, apply(primitives.globals_of, 1), push(instruction.argval)]


@lowers("STORE_GLOBAL", "STORE_NAME")
def store_name(instruction: Instruction, program: Program) -> Actions:
    return [*_namespace(instruction), apply(primitives.store_name, 3), pop]


@lowers("DELETE_GLOBAL", "DELETE_NAME")
def delete_name(instruction: Instruction, program: Program) -> Actions:
    return [*_namespace(instruction), apply(primitives.delete_name, 2), pop]


@lowers("LOAD_ATTR", "LOAD_METHOD")
def load_attribute(instruction: Instruction, program: Program) -> Actions:
    """A method is always bound, so whether a call's `self` slot is empty never varies."""
    load = push(instruction.argval), apply(getattr, 2)
    for_call = instruction.arg & 1 if VERSION >= (3, 12) else instruction.opname == "LOAD_METHOD"
    return method_slots(*load) if for_call else list(load)


@lowers("LOAD_SUPER_ATTR")
def load_super_attribute(instruction: Instruction, program: Program) -> Actions:
    """super, class, self -- attribute"""
    proxy = [call(3)] if instruction.arg & 2 else [pop, pop, call(1)]
    load = *proxy, push(instruction.argval), apply(getattr, 2)
    return method_slots(*load) if instruction.arg & 1 else list(load)


@lowers("STORE_ATTR")
def store_attribute(instruction: Instruction, program: Program) -> Actions:
    """value, owner --"""
    return [swap(2), push(instruction.argval), swap(2), apply(setattr, 3), pop]


@lowers("DELETE_ATTR")
def delete_attribute(instruction: Instruction, program: Program) -> Actions:
    return [push(instruction.argval), apply(delattr, 2), pop]


@lowers("IMPORT_NAME")
def import_name(instruction: Instruction, program: Program) -> Actions:
    """level, wanted names -- module"""
    if VERSION >= (3, 15) and instruction.arg & 1:
        raise Refusal("unsupported-syntax", "a lazy import", instruction)
    return [push_function, push(instruction.argval), apply(primitives.import_name, 4)]


@lowers("IMPORT_FROM")
def import_from(instruction: Instruction, program: Program) -> Actions:
    return [copy(1), push(instruction.argval), apply(primitives.import_from, 2)]
