"""Reads a code object's instructions in one form on every supported Python."""

import dis
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

IS_KNOWN_PYTHON = sys.implementation.name == "cpython" and sys.version_info[:2] <= (3, 15)
"""Whether this package has been taught the opcodes of the running interpreter."""

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class RawInstruction(NamedTuple):
    """One instruction as `dis` gives it, with its place in the source."""

    offset: int
    opname: str
    arg: int | None
    argval: Any
    argrepr: str
    lineno: int | None
    span: tuple[int, int, int] | None
    """The last line, first column and end column of its sub-expression. Python 3.10 has none."""
    target: int | None
    """The offset that it may jump to."""

    def stack_effect(self, jump: bool) -> int:
        return dis.stack_effect(dis.opmap[self.opname], self.arg, jump=jump)


def read_instructions(code: CodeType) -> Iterator[RawInstruction]:
    lines = {at: lineno for start, end, lineno in code.co_lines() for at in range(start, end, 2)}
    for raw in dis.get_instructions(code):
        _, last_line, start, end = getattr(raw, "positions", None) or (None,) * 4
        span = (last_line, start, end) if last_line and start is not None and end else None
        target = raw.argval if raw.opcode in _JUMPS else None
        fields = raw.offset, raw.opname, raw.arg, raw.argval, raw.argrepr
        yield RawInstruction(*fields, lines.get(raw.offset), span, target)


def exception_table(code: CodeType) -> list[Any]:
    """Rows with `start`, `end`, `target`, `depth` and `lasti`. Python 3.10 has none."""
    return list(getattr(dis.Bytecode(code), "exception_entries", ()))
