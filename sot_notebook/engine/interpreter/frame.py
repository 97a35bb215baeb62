"""The state of one call, and how arguments become its locals."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.interpreter.primitives import MISSING

if TYPE_CHECKING:
    from collections.abc import Generator

    from sot_notebook.engine.interpreter.bytecode import Instruction
    from sot_notebook.engine.interpreter.program import Program

_STARS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Frame:
    """One interpreted call: its locals, its value stack and its position.

    Its values are in whatever form the machine's semantics uses.
    """

    __slots__ = (
        "finished", "function", "handled", "locals", "names", "native", "pc", "program",
        "raised_at", "running", "stack",
    )  # fmt: skip

    def __init__(self, program: Program, function: Any, locals: list[Any], names: Any = None):
        self.program = program
        self.function = function
        self.locals = locals
        self.names = names
        """The namespace of module-level code."""
        self.stack: list[Any] = []
        self.handled: list[Any] = []
        """The exceptions that this frame is handling, innermost last."""
        self.raised_at: Instruction | None = None
        """The latest instruction to raise, other than one in the compiler's clean-up code."""
        self.pc = 0
        """The index of the next action."""
        self.running = False
        """Whether this is a generator's frame that has been resumed and has not yielded yet."""
        self.finished = False
        self.native: Generator[Any, Any, Any] | None = None
        """The real generator that took over from this frame."""

    @property
    def instruction(self) -> Instruction:
        """The instruction in progress: in a caller, the call."""
        return self.program.sources[max(self.pc - 1, 0)]

    @property
    def upcoming(self) -> Instruction | None:
        """The instruction about to start; None in the middle of one."""
        return self.program.boundaries.get(self.pc)

    def convert(self, change: Callable[[Any], Any]) -> None:
        """Put every value into another semantics' form."""
        self.function = change(self.function)
        if self.program.is_module:
            self.names = change(self.names)
        for values in (self.locals, self.stack, self.handled):
            values[:] = map(change, values)


def frame_for_call(
    program: Program, function: FunctionType, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Frame | None:
    """A frame of real values, or None if the arguments do not fit."""
    code = program.code
    values: list[Any] | None
    if kwargs or len(args) != code.co_argcount or code.co_kwonlyargcount or code.co_flags & _STARS:
        values = bind(code, args, kwargs, lambda key: _default(function, key), tuple, dict)
        if values is None:
            return None
    else:
        values = list(args)
    if unfilled := len(program.slots) - len(values):
        closure = function.__closure__ or ()
        values += [MISSING] * (unfilled - len(closure))
        values += closure
    return Frame(program, function, values)


def bind(
    code: CodeType,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    default: Callable[[int | str], Any],
    make_tuple: Callable[[Sequence[Any]], Any],
    make_dict: Callable[[dict[str, Any]], Any],
) -> list[Any] | None:
    """The parameters' values in slot order, or None if a real call would raise TypeError.

    `default` takes a negative index into the defaults, or a keyword, and may answer MISSING.
    """
    count, flags = code.co_argcount, code.co_flags
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    values, unused = list(args[:count]), dict(kwargs)
    for index in range(len(values), len(names)):
        if index >= code.co_posonlyargcount and names[index] in unused:
            values.append(unused.pop(names[index]))
        else:
            values.append(default(index - count if index < count else names[index]))
    if any(value is MISSING for value in values):
        return None
    if flags & inspect.CO_VARARGS:
        values.append(make_tuple(args[count:]))
    elif len(args) > count:
        return None
    if flags & inspect.CO_VARKEYWORDS and unused.keys().isdisjoint(
        names[code.co_posonlyargcount :]
    ):
        return [*values, make_dict(unused)]
    return None if unused else values


def _default(function: FunctionType, key: int | str) -> Any:
    if isinstance(key, str):
        return (function.__kwdefaults__ or {}).get(key, MISSING)
    defaults = function.__defaults__ or ()
    return defaults[key] if -key <= len(defaults) else MISSING
