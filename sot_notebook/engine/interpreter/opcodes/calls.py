"""Opcodes that make and call functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sot_notebook.engine.interpreter import actions, primitives
from sot_notebook.engine.interpreter.actions import (
    apply,
    call,
    copy,
    pop,
    push,
    push_function,
    swap,
)
from sot_notebook.engine.interpreter.bytecode import VERSION, Instruction
from sot_notebook.engine.interpreter.opcodes.table import Actions, always, lowers

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.program import Program

always("PRECALL KW_NAMES SET_FUNCTION_ATTRIBUTE")  # CALL and MAKE_FUNCTION do their work.


def _before(instruction: Instruction, program: Program) -> Instruction:
    assert instruction.previous is not None
    return program.instructions[instruction.previous]


@lowers("CALL_FUNCTION")
def call_function(instruction: Instruction, program: Program) -> Actions:
    return [call(instruction.arg + 1)]


@lowers("CALL", "CALL_METHOD")
def call_with_self_slot(instruction: Instruction, program: Program) -> Actions:
    before = _before(instruction, program)
    if before.opname == "PRECALL":
        before = _before(before, program)
    keywords = program.code.co_consts[before.arg] if before.opname == "KW_NAMES" else ()
    return [call(instruction.arg + 2, keywords, self_slot=True)]


@lowers("CALL_FUNCTION_KW", "CALL_KW")
def call_with_keywords(instruction: Instruction, program: Program) -> Actions:
    """callee, arguments, the keywords as a constant -- result"""
    self_slot = instruction.opname == "CALL_KW"
    keywords = _before(instruction, program).argval
    return [pop, call(instruction.arg + 1 + self_slot, keywords, self_slot)]


@lowers("CALL_FUNCTION_EX")
def call_unpacked(instruction: Instruction, program: Program) -> Actions:
    has_keywords = VERSION >= (3, 14) or bool(instruction.arg & 1)
    return [actions.call_unpacked(2 + (VERSION >= (3, 11)) + has_keywords)]


@lowers("DICT_MERGE")
def merge_keywords(instruction: Instruction, program: Program) -> Actions:
    """callee, args, keywords, more -- callee, args, keywords"""
    callee = copy(instruction.arg + (5 if VERSION >= (3, 13) else 4))
    return [copy(instruction.arg + 1), swap(2), callee, apply(primitives.merge_keywords, 3), pop]


@lowers("MAKE_FUNCTION")
def make_function(instruction: Instruction, program: Program) -> Actions:
    """parts, code, on 3.10 a qualified name -- function"""
    flags, after = instruction.arg, instruction.next
    # From 3.13 the parts are set one by one, but a closure can only be given at the start.
    while after is not None and after.opname == "SET_FUNCTION_ATTRIBUTE":
        flags, after = flags | after.arg, after.next
    name = [] if VERSION == (3, 10) else [push(None)]
    count = flags.bit_count() + 4
    return [*name, push(flags), push_function, apply(primitives.make_function, count)]
