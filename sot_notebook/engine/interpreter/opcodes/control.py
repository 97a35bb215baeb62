"""Opcodes for jumps, loops, generators, exceptions and `with`."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from sot_notebook.engine.interpreter import actions, primitives, raising
from sot_notebook.engine.interpreter.actions import (
    apply,
    bury,
    call,
    copy,
    jump,
    jump_if,
    pop,
    push,
    spread,
    swap,
)
from sot_notebook.engine.interpreter.bytecode import (
    ITERATOR_SLOTS,
    VERSION,
    Instruction,
    is_delegating,
)
from sot_notebook.engine.interpreter.opcodes.names import method_slots
from sot_notebook.engine.interpreter.opcodes.table import Actions, always, lowers
from sot_notebook.engine.interpreter.primitives import MISSING

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.program import Program


_INDEX = [push(MISSING)] * (ITERATOR_SLOTS - 1)
_TRUTH = apply(operator.truth, 1)


def _target(instruction: Instruction) -> int:
    assert instruction.target is not None
    return instruction.target


def _either_way(*conditions: str) -> list[str]:
    ways = ("", "FORWARD_", "BACKWARD_")
    return [f"POP_JUMP_{way}IF_{condition}" for way in ways for condition in conditions]


# Jumps


always("RETURN_VALUE", actions.return_value)


@lowers("RETURN_CONST")
def return_constant(instruction: Instruction, program: Program) -> Actions:
    return [push(instruction.argval), actions.return_value]


@lowers("JUMP_ABSOLUTE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
def jump_always(instruction: Instruction, program: Program) -> Actions:
    return [jump(_target(instruction))]


@lowers(*_either_way("TRUE", "FALSE"))
def jump_on_truth(instruction: Instruction, program: Program) -> Actions:
    """condition --"""
    return [_TRUTH, jump_if(instruction.opname.endswith("TRUE"), _target(instruction))]


@lowers(*_either_way("NONE", "NOT_NONE"))
def jump_on_none(instruction: Instruction, program: Program) -> Actions:
    wanted = "NOT_NONE" not in instruction.opname
    return [push(None), apply(operator.is_, 2), jump_if(wanted, _target(instruction))]


@lowers("JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP")
def short_circuit(instruction: Instruction, program: Program) -> Actions:
    return [copy(1), _TRUTH, jump_if("TRUE" in instruction.opname, _target(instruction)), pop]


# Loops


always("GET_ITER GET_YIELD_FROM_ITER", apply(iter, 1), *_INDEX)
always("END_FOR", pop, pop, until=(3, 12))
always("END_FOR", pop, since=(3, 13))
always("POP_ITER", *[pop] * ITERATOR_SLOTS)


@lowers("FOR_ITER")
def next_item(instruction: Instruction, program: Program) -> Actions:
    """iterator -- iterator, item. From 3.12 the loop's end does the popping."""
    leave = actions.jump_if_missing(_target(instruction), drop=0 if VERSION >= (3, 12) else 2)
    return [actions.next_item(ITERATOR_SLOTS), leave]


# Generators


always("RETURN_GENERATOR", actions.return_generator, actions.take_resumption)
always("GEN_START", actions.return_generator, actions.take_resumption, pop)
always("END_SEND", bury(1 + ITERATOR_SLOTS), *[pop] * ITERATOR_SLOTS)
always("CLEANUP_THROW", actions.reraise_top)  # What is thrown goes to SEND, as what is sent does.

_EXCHANGE = [push(False), copy(2 + ITERATOR_SLOTS), apply(primitives.delegate, 3), spread]


@lowers("YIELD_VALUE")
def yield_value(instruction: Instruction, program: Program) -> Actions:
    if is_delegating(instruction):
        assert instruction.previous is not None
        return [actions.yield_value, actions.continue_delegation(instruction.previous)]
    return [actions.yield_value, actions.take_resumption]


@lowers("SEND")
def send(instruction: Instruction, program: Program) -> Actions:
    """receiver, value -- receiver, answer"""
    drop_receiver = [swap(2), pop] if VERSION == (3, 11) else []
    return [*_EXCHANGE, jump_if(True, _target(instruction), *drop_receiver)]


@lowers("YIELD_FROM")
def yield_from(instruction: Instruction, program: Program) -> Actions:
    """receiver, value -- result"""
    done = jump_if(True, instruction.offset + 2, swap(2), pop)
    return [*_EXCHANGE, done, actions.yield_value, actions.continue_delegation(instruction.offset)]


# Exceptions


always("SETUP_FINALLY POP_BLOCK")  # Each instruction knows its blocks.
always("PUSH_EXC_INFO", actions.start_handling)
always("POP_EXCEPT", pop, pop, pop, actions.stop_handling, until=(3, 10))
always("POP_EXCEPT", pop, actions.stop_handling, since=(3, 11))
always("RERAISE", actions.reraise_top)
always("CHECK_EXC_MATCH", copy(2), swap(2), apply(raising.exception_matches, 2))


@lowers("JUMP_IF_NOT_EXC_MATCH")
def jump_unless_caught(instruction: Instruction, program: Program) -> Actions:
    """raised, classes --"""
    return [apply(raising.exception_matches, 2), jump_if(False, _target(instruction))]


@lowers("RAISE_VARARGS")
def raise_exception(instruction: Instruction, program: Program) -> Actions:
    if instruction.arg == 0:
        return [apply(raising.active_exception, 0), actions.reraise_top]
    return [apply(raising.prepare_exception, instruction.arg), actions.raise_top]


def _context_method(name: str) -> Actions:
    return [push(name), apply(primitives.context_method, 2)]


@lowers("SETUP_WITH", "BEFORE_WITH")
def enter_context(instruction: Instruction, program: Program) -> Actions:
    """manager -- exit, what entering gave"""
    enter, leave = _context_method("__enter__"), _context_method("__exit__")
    return [copy(1), *enter, swap(2), *leave, swap(2), call(1)]


@lowers("LOAD_SPECIAL")
def load_context_method(instruction: Instruction, program: Program) -> Actions:
    return method_slots(*_context_method(instruction.argrepr))


@lowers("WITH_EXCEPT_START")
def exit_context(instruction: Instruction, program: Program) -> Actions:
    """exit, ..., raised -- exit, ..., raised, whether to suppress it"""
    depth = 7 if VERSION == (3, 10) else 5 if VERSION >= (3, 14) else 4
    return [copy(depth), copy(2), apply(primitives.describe_exception, 1), spread, call(4)]
