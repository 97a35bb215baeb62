"""Real frames that bear the file, name, line, globals and locals of interpreted ones.

Real calls are made from these, so that `locals()`, `eval`, warnings, `sys.exc_info()` and forward
stacks all see the user's code as their caller.
"""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from types import CellType, CodeType, FrameType
from typing import TYPE_CHECKING, Any, TypeAlias

from sot_notebook.engine.interpreter import linetable
from sot_notebook.engine.interpreter.primitives import MISSING, contents_of
from sot_notebook.engine.interpreter.raising import TRACEBACK, propagate
from sot_notebook.trace.stacks import stands_for

if TYPE_CHECKING:
    from sot_notebook.engine.interpreter.bytecode import Instruction
    from sot_notebook.engine.interpreter.program import Program

Caller: TypeAlias = "tuple[CodeType, Instruction, dict[str, Any], Any]"
"""Code, the instruction in progress, globals and locals."""

MAX_CALLERS = 48
"""Each stand-in uses C stack, which deep recursion in Python would not."""


class _Pending(threading.local):
    """A stand-in may have no names of its own, so it takes its operands from this constant."""

    def __init__(self) -> None:
        self.operands: list[Any] = []


_pending = _Pending()
_NO_KEYWORDS: dict[str, Any] = {}


def _template(source: str, value: Any) -> CodeType:
    """The code of a lambda, with `value` for its `...`, and run in any namespace like a module."""
    code: CodeType = compile(source, __file__, "eval").co_consts[0]
    return code.replace(
        co_consts=tuple(value if each is ... else each for each in code.co_consts),
        co_flags=code.co_flags & ~(inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS),
    )


_DETACHED_MARK = object()
_CALLER = _template("lambda: {0}(*{0}, **{0})".format("(...).operands.pop()"), _pending)
_DETACHED = _template("lambda: (yield ...)", _DETACHED_MARK)


def call_from(
    callers: Sequence[Caller],
    handled: BaseException | None,
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
) -> Any:
    """Call `function` below a stand-in for each caller, outermost first, while `handled` is."""
    if handled is not None:
        traceback = TRACEBACK.__get__(handled)
        try:
            propagate(handled)
        except BaseException:
            TRACEBACK.__set__(handled, traceback)
            return call_from(callers, None, function, args, kwargs)
    operands = _pending.operands
    height = len(operands)
    try:
        for code, instruction, globals, locals in reversed(callers):
            if instruction.stand_in is None:
                instruction.stand_in = _placed(_CALLER, code, instruction)
                stands_for(instruction.stand_in, {instruction.lineno: [(code, instruction.offset)]})
            operands += kwargs, args, function
            function, args, kwargs = eval, (instruction.stand_in, globals, locals), _NO_KEYWORDS
        return function(*args, **kwargs)
    finally:
        del operands[height:]


def detached_frame(code: CodeType, instruction: Instruction, globals: dict[str, Any]) -> FrameType:
    """A frame for a traceback. A generator's has no caller, so it keeps none of ours alive."""
    generator = eval(_placed(_DETACHED, code, instruction), globals, {})
    return generator.gi_frame  # type: ignore[no-any-return]


def is_caller(code: CodeType) -> bool:
    return any(constant is _pending for constant in code.co_consts)


def is_detached(frame: FrameType, code: CodeType) -> bool:
    """Whether `frame` was made by `detached_frame` for `code`."""
    own = frame.f_code
    marked = any(constant is _DETACHED_MARK for constant in own.co_consts)
    return marked and (own.co_filename, own.co_name) == (code.co_filename, code.co_name)


def variables(program: Program, values: Iterable[Any]) -> dict[str, Any]:
    """What `locals()` gives for a frame with these real values."""
    found = {}
    for name, value in zip(program.slots, values, strict=False):
        if name in program.cells and type(value) is CellType:
            value = contents_of(value)
        if value is not MISSING:
            found[name] = value
    return found


def _placed(template: CodeType, code: CodeType, instruction: Instruction) -> CodeType:
    changes: dict[str, Any] = {"co_filename": code.co_filename, "co_name": code.co_name}
    if sys.version_info >= (3, 11):
        changes["co_qualname"] = code.co_qualname
    first = min(code.co_firstlineno, instruction.lineno)
    table = linetable.one_place(len(template.co_code), instruction, first)
    return template.replace(co_firstlineno=first, co_linetable=table, **changes)
