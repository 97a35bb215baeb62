"""A frame's bytecode in the one form that `flow` needs, on any version of Python."""

import ast
import dis
import linecache
import warnings
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from sot_notebook.support.frames import Site


class Instruction(NamedTuple):
    offset: int
    opname: str
    argval: Any
    place: object
    """Its line, and from Python 3.11 on its columns."""
    effect: int
    """The change in the stack's depth when no jump is taken."""
    target: int | None
    jump_effect: int


@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    code: CodeType
    instructions: list[Instruction]

    def alike(self, instruction: Instruction) -> list[int]:
        kind = instruction.opname, instruction.place
        return [other.offset for other in self.instructions if (other.opname, other.place) == kind]


class Listings:
    """Disassembles each code object once. All statements of a cell share one listing."""

    def __init__(self) -> None:
        self._own: dict[int, Listing] = {}
        self._cells: dict[str, Listing | None] = {}

    def find(self, site: Site) -> tuple[Listing, int | None]:
        """The listing of a site's frame, and the offset in it of the running instruction."""
        code, offset = site
        if id(code) not in self._own:
            self._own[id(code)] = _disassemble(code)
        own = self._own[id(code)]
        running = _running(own.instructions, offset)
        if code.co_name == "<module>" and code.co_filename not in self._cells:
            self._cells[code.co_filename] = _whole_cell(code.co_filename)
        whole = self._cells[code.co_filename] if code.co_name == "<module>" else None
        if whole is None:
            return own, running.offset
        rank, twins = own.alike(running).index(running.offset), whole.alike(running)
        # The compiler repeats the end of a code object in each branch that leads to it.
        return whole, twins[min(rank, len(twins) - 1)] if twins else None


def _running(instructions: list[Instruction], offset: int) -> Instruction:
    """A frame's offset may lie in an instruction's cache, or on the PRECALL before a CALL."""
    index = max((n for n, other in enumerate(instructions) if other.offset <= offset), default=0)
    return instructions[index + (instructions[index].opname == "PRECALL")]


def _whole_cell(filename: str) -> Listing | None:
    """IPython compiles each statement of a cell apart, and keeps none. Compile them as one."""
    source = "".join(linecache.getlines(filename))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user saw them when the cell was compiled.
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code = compile(source, filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None
    return _disassemble(code) if source else None


def _disassemble(code: CodeType) -> Listing:
    lines = {at: lineno for start, end, lineno in code.co_lines() for at in range(start, end, 2)}
    instructions = []
    for found in dis.get_instructions(code):
        jumps = found.opcode in dis.hasjrel or found.opcode in dis.hasjabs
        # On Python 3.10 the target of a SETUP_ opcode is a handler, not a branch.
        target = found.argval if jumps and not found.opname.startswith("SETUP_") else None
        effect, taken = (dis.stack_effect(found.opcode, found.arg, jump=j) for j in (False, True))
        place = lines.get(found.offset), getattr(found, "positions", None)
        instructions.append(
            Instruction(found.offset, found.opname, found.argval, place, effect, target, taken)
        )
    return Listing(code, instructions)
