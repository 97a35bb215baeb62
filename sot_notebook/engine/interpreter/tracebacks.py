"""Gives exceptions the tracebacks that they would have had without the interpreter."""

from __future__ import annotations

import os
from types import CodeType, FunctionType, TracebackType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter import standin
from sot_notebook.engine.interpreter.raising import TRACEBACK
from sot_notebook.engine.interpreter.transparency import is_transparent

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.bytecode import Instruction
    from sot_notebook.engine.interpreter.program import Program

_FOLDER = os.path.dirname(__file__) + os.sep


def add_entry(
    error: BaseException, code: CodeType, instruction: Instruction, function: FunctionType
) -> TracebackType:
    """Add the entry that CPython adds when an exception reaches a frame."""
    frame = standin.detached_frame(code, instruction, function.__globals__)
    entry = TracebackType(TRACEBACK.__get__(error), frame, 0, instruction.lineno)
    TRACEBACK.__set__(error, entry)
    return entry


def keep_locals(error: BaseException, program: Program, names: Any, *values: Any) -> None:
    """Leave a dying frame's variables in its traceback entry, for a post-mortem debugger."""
    entry = TRACEBACK.__get__(error)
    if entry is not None and standin.is_detached(entry.tb_frame, program.code):
        if not program.is_module:
            entry.tb_frame.f_locals.update(standin.variables(program, values))
        elif names is not entry.tb_frame.f_globals:
            entry.tb_frame.f_locals.update(names)


def drop_own_entries(error: BaseException, files: tuple[str, ...] = ()) -> None:
    """Remove the interpreter's frames, and those of `files`, from the traceback's outer end."""
    entry = TRACEBACK.__get__(error)
    while entry is not None and _is_own(entry.tb_frame.f_code, files):
        entry = entry.tb_next
    TRACEBACK.__set__(error, entry)


def _is_own(code: CodeType, files: tuple[str, ...]) -> bool:
    return (
        code.co_filename.startswith((_FOLDER, *files))
        or is_transparent(code)
        or standin.is_caller(code)
    )
