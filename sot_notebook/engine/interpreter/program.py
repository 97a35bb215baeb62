"""A code object made ready to run: its actions, or the reason why it must run natively."""

import inspect
import platform
import threading
from collections import OrderedDict
from types import CodeType

from sot_notebook.engine.interpreter import bytecode, opcodes
from sot_notebook.engine.interpreter.actions import Action
from sot_notebook.engine.interpreter.bytecode import Instruction, first_line
from sot_notebook.engine.interpreter.transparency import is_transparent

_COROUTINE = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
_NEEDS_OWN_FRAME = frozenset(("_getframe", "currentframe", "exec", "breakpoint", "set_trace"))
_LOADS_NAME = frozenset(("LOAD_NAME", "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"))
_PROGRAMS_KEPT = 2048


class Program:
    """A code object with its instructions decoded and lowered to actions."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.transparent = is_transparent(code)
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.is_module = not code.co_flags & inspect.CO_OPTIMIZED
        cells = tuple(name for name in code.co_cellvars if name not in code.co_varnames)
        self.slots = code.co_varnames + cells + code.co_freevars
        """The names of a frame's locals. A cell variable's slot holds the cell."""
        self.cells = frozenset(code.co_cellvars + code.co_freevars)
        self.instructions: dict[int, Instruction] = {}
        self.actions: list[Action] = []
        self.sources: list[Instruction] = []
        """For each action, the instruction that it belongs to."""
        self.entries: dict[int, int] = {}
        """For each offset, the index of its first action."""
        self.boundaries: dict[int, Instruction] = {}
        """The reverse: the instruction that starts at an action's index, if one does."""
        self.refusal: opcodes.Refusal | None = None
        try:
            self._lower()
        except opcodes.Refusal as refusal:
            self.refusal = refusal.with_traceback(None)
        self.opnames = frozenset(source.opname for source in self.instructions.values())

    def _lower(self) -> None:
        code = self.code
        start = Instruction(0, "", 0, None, "", first_line(code), False, None, None)
        if not bytecode.SUPPORTED:
            raise opcodes.Refusal("unknown-python", f"Python {platform.python_version()}", start)
        if code.co_flags & _COROUTINE:
            raise opcodes.Refusal("unsupported-syntax", "async", start)
        self.instructions = bytecode.decode(code)
        for instruction in self.instructions.values():
            if instruction.opname in _LOADS_NAME and instruction.argval in _NEEDS_OWN_FRAME:
                raise opcodes.Refusal("needs-frame", instruction.argval, instruction)
            actions = opcodes.lower(instruction, self)
            if instruction.offset == 0:
                self._add(opcodes.preamble(self), instruction)
            self.entries[instruction.offset] = len(self.actions)
            self.boundaries[len(self.actions)] = instruction
            self._add(actions, instruction)

    def _add(self, actions: list[Action], instruction: Instruction) -> None:
        self.actions += actions
        self.sources += [instruction] * len(actions)


# Keyed by id: code objects from different cells compare equal. A program keeps its code alive.
_programs: OrderedDict[int, Program] = OrderedDict()
_lock = threading.RLock()


def program_for(code: CodeType) -> Program:
    with _lock:
        program = _programs.pop(id(code), None) or Program(code)
        _programs[id(code)] = program
        if len(_programs) > _PROGRAMS_KEPT:
            _programs.popitem(last=False)
        return program
