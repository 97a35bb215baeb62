"""Copies a frame's code behind a prologue that restores its state and jumps to where it was."""

import dis
import inspect
import opcode
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from sot_notebook.engine.interpreter import linetable
from sot_notebook.engine.interpreter.bytecode import VERSION, Instruction
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.primitives import MISSING, contents_of
from sot_notebook.engine.interpreter.program import Program
from sot_notebook.support.bytecode import exception_table

_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _Prologue:
    def __init__(self, code: CodeType) -> None:
        self.bytes = b""
        self.constants = list(code.co_consts)

    def emit(self, opname: str, arg: int = 0) -> None:
        self.bytes += _encode(opname, arg)

    def push(self, value: Any) -> None:
        if value is MISSING:
            self.emit("PUSH_NULL")
        else:
            self._load(value)

    def _load(self, value: Any) -> None:
        # An exhausted iterator lets go of its list, so the new code keeps no value alive.
        self.emit("LOAD_CONST", len(self.constants))
        self.constants.append(iter([value]))
        self.emit("UNPACK_SEQUENCE", 1)

    def restore(self, values: list[Any], program: Program) -> None:
        for index, value in enumerate(values):
            if value is not MISSING or program.transparent:
                self._load(value)
                self.emit("STORE_FAST", index)
            elif index == 0 and program.code.co_argcount:
                self.emit("DELETE_FAST", 0)


def continuation(frame: Frame) -> Callable[[], Any]:
    program, start = frame.program, frame.upcoming
    assert start is not None
    rebuild = _rebuild_310 if VERSION == (3, 10) else _rebuild
    changes, closure = rebuild(frame, start)
    # One parameter stays, because super() without arguments looks for it.
    arguments = (None,)[: program.code.co_argcount]
    code = program.code.replace(
        co_argcount=len(arguments),
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
        co_flags=program.code.co_flags & ~_STARS,
        co_stacksize=program.code.co_stacksize + 2,
        **changes,
    )
    if program.is_module:
        return partial(eval, code, frame.function.__globals__, frame.names)
    return partial(FunctionType(code, frame.function.__globals__, closure=closure), *arguments)


def _rebuild(frame: Frame, start: Instruction) -> tuple[dict[str, Any], Any]:
    """From 3.11 jumps are relative, so the original bytes follow the prologue unchanged."""
    code: Any = frame.program.code
    prologue = _Prologue(code)
    if code.co_freevars:
        prologue.emit("COPY_FREE_VARS", len(code.co_freevars))
    own = len(frame.locals) - len(code.co_freevars)
    if frame.program.is_generator:
        prologue.emit("RETURN_GENERATOR")
        prologue.emit("POP_TOP")
    prologue.restore(frame.locals[:own], frame.program)
    prologue.emit("RESUME")
    for value in frame.stack:
        prologue.push(value)
    prologue.emit("JUMP_FORWARD", start.offset // 2)
    size = len(prologue.bytes)
    changes = {
        "co_code": prologue.bytes + code.co_code,
        "co_consts": tuple(prologue.constants),
        "co_linetable": linetable.nowhere(size) + code.co_linetable,
        "co_exceptiontable": linetable.shifted_exception_table(exception_table(code), size),
    }
    return changes, tuple(frame.locals[own:])


def _rebuild_310(frame: Frame, start: Instruction) -> tuple[dict[str, Any], Any]:
    """3.10 has absolute jumps and a block stack, so the code is assembled again."""
    program, code = frame.program, frame.program.code
    slots = dict(zip(program.slots, frame.locals, strict=True))
    prologue = _Prologue(code)
    if program.is_generator:
        prologue.emit("GEN_START")
    fast = [MISSING if name in program.cells else slots[name] for name in code.co_varnames]
    if code.co_argcount and code.co_varnames[0] in program.cells:
        fast[0] = contents_of(frame.locals[0])
    prologue.restore(fast, frame.program)

    pieces: list[_Piece] = []
    for depth in range(len(frame.stack) + 1):
        for block in start.blocks:
            if block.depth == depth:
                pieces.append((None, prologue.bytes, "SETUP_FINALLY", block.target, start.lineno))
                prologue.bytes = b""
        if depth < len(frame.stack):
            prologue.push(frame.stack[depth])
    pieces.append((None, prologue.bytes, "JUMP_ABSOLUTE", start.offset, start.lineno))
    for each in program.instructions.values():
        plain = each.target is None and each.opname != "EXTENDED_ARG"
        encoded = _encode(each.opname, each.arg) if plain else b""
        pieces.append((each.offset, encoded, each.opname, each.target, each.lineno))

    body, runs = _assemble_310(pieces)
    cells = code.co_cellvars + code.co_freevars
    changes = {
        "co_code": body,
        "co_consts": tuple(prologue.constants),
        "co_linetable": linetable.lines_310(runs, code.co_firstlineno),
        # The frame's own cells exist already, so they come in as free variables.
        "co_cellvars": (),
        "co_freevars": cells,
    }
    return changes, tuple(slots[name] for name in cells)


_Piece = tuple[int | None, bytes, str, int | None, int]
"""An original offset, finished bytes, then perhaps a jump with its original target; and a line."""

_JUMP_SIZE = 6


def _assemble_310(pieces: list[_Piece]) -> tuple[bytes, list[tuple[int, int]]]:
    moved, position = {}, 0
    for offset, encoded, _, target, _ in pieces:
        moved[offset] = position
        position += len(encoded) + (0 if target is None else _JUMP_SIZE)
    body, runs = bytearray(), []
    for _, encoded, opname, target, lineno in pieces:
        if target is not None:
            origin = len(body) + len(encoded) + _JUMP_SIZE
            distance = moved[target] - (origin if dis.opmap[opname] in dis.hasjrel else 0)
            jump = _encode(opname, distance // 2)
            encoded += _encode("EXTENDED_ARG", 0) * ((_JUMP_SIZE - len(jump)) // 2) + jump
        body += encoded
        runs += [(2, lineno)] * (len(encoded) // 2)
    return bytes(body), runs


def _encode(opname: str, arg: int) -> bytes:
    prefix = _encode("EXTENDED_ARG", arg >> 8) if arg > 255 else b""
    number = dis.opmap[opname]
    caches: Any = getattr(opcode, "_inline_cache_entries", {})
    count = caches[number] if isinstance(caches, list) else caches.get(opname, 0)
    return prefix + bytes((number, arg & 255)) + bytes(2 * count)
