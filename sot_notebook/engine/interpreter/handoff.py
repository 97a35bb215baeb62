"""Lets CPython finish an interpreted frame at native speed.

A wrong stack would crash the process, so its depth is checked against the one worked out from
the bytecode.
"""

from collections.abc import Generator
from functools import partial
from typing import Any

from sot_notebook.engine.interpreter.bytecode import Instruction
from sot_notebook.engine.interpreter.continuation import continuation
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.machine import Machine, Raised

# How statements start. A line can also start at other instructions, some of them inside sequences
# that we run in another order than CPython, such as a call after its keyword names.
_OPENERS = (
    "LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CONST", "LOAD_SMALL_INT",
    "LOAD_COMMON_CONSTANT", "PUSH_NULL", "NOP", "BUILD_LIST", "SETUP_FINALLY",
)  # fmt: skip


def is_possible(frame: Frame) -> bool:
    """Whether the frame is at a loop header or a statement's start, and is handling nothing."""
    instruction = frame.upcoming
    if instruction is None or frame.handled or instruction.depth != len(frame.stack):
        return False
    if frame.program.is_generator and not frame.running:
        return False
    return instruction.starts_loop or (instruction.starts_line and _starts_statement(instruction))


def _starts_statement(instruction: Instruction) -> bool:
    while instruction.opname == "EXTENDED_ARG" and instruction.next is not None:
        instruction = instruction.next
    return instruction.opname.startswith(_OPENERS)


def hand_off(vm: Machine) -> None:
    """Run the rest of the top frame natively. The machine's values must be real ones."""
    frame = vm.frames.pop()
    rest = continuation(frame)
    if frame.program.is_generator:
        frame.native = rest()
        rest = partial(advance, frame.native, None, False)
    vm.finish(frame)
    try:
        result = vm.semantics.apply(vm, rest, ())
    except Raised as raised:
        error = raised.error
    else:
        vm.frames.append(frame)
        vm.leave(result)
        return
    vm.unwind(error)


def advance(generator: Generator[Any, Any, Any], value: Any, thrown: bool) -> tuple[bool, Any]:
    """Resume a real generator, and answer as an interpreted one does."""
    try:
        return False, generator.throw(value) if thrown else generator.send(value)
    except StopIteration as stop:
        return True, stop.value
