"""Finds the instructions around a running frame. All statements of a cell are read as one."""

import ast
import linecache
import warnings
from dataclasses import dataclass
from functools import cache
from types import CodeType

from sot_notebook.support.bytecode import RawInstruction, read_instructions
from sot_notebook.support.frames import Site


@dataclass(eq=False)
class Disassembly:
    """The instructions of one function or cell."""

    code: CodeType

    def __post_init__(self) -> None:
        self.instructions = list(read_instructions(self.code))

    def running_at(self, offset: int) -> RawInstruction:
        """A frame's offset may lie in an instruction's cache, or on the PRECALL before a CALL."""
        index = max((n for n, it in enumerate(self.instructions) if it.offset <= offset), default=0)
        return self.instructions[index + (self.instructions[index].opname == "PRECALL")]

    def offsets_like(self, one: RawInstruction) -> list[int]:
        """The offsets of the instructions with the same opcode and place in the source."""
        kind = one.opname, one.lineno, one.span
        return [it.offset for it in self.instructions if (it.opname, it.lineno, it.span) == kind]


class Disassembler:
    """Disassembles each code object once."""

    def __init__(self) -> None:
        self._by_code: dict[int, Disassembly] = {}
        self._whole_cell = cache(_whole_cell)

    def find(self, site: Site) -> tuple[Disassembly, int | None]:
        """The disassembly of a site's frame, and the offset in it of the running instruction."""
        code, offset = site
        if id(code) not in self._by_code:
            self._by_code[id(code)] = Disassembly(code)
        own = self._by_code[id(code)]
        running = own.running_at(offset)
        whole = self._whole_cell(code.co_filename) if code.co_name == "<module>" else None
        if whole is None:
            return own, running.offset
        rank, twins = own.offsets_like(running).index(running.offset), whole.offsets_like(running)
        # The compiler repeats the end of a code object in each branch that leads to it.
        return whole, twins[min(rank, len(twins) - 1)] if twins else None


def _whole_cell(filename: str) -> Disassembly | None:
    """IPython compiles each statement of a cell apart, and keeps none. Compile them as one."""
    source = "".join(linecache.getlines(filename))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user saw them when the cell was compiled.
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            code = compile(source, filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return None
    return Disassembly(code) if source else None
