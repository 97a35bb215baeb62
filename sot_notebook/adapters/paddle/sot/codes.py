"""Names and lines for code objects, those that SOT generates included.

SOT copies part of a function to make a continuation or a loop body. The copy's line table is off
by an instruction, and by one more in each copy of a copy, so lines are taken from the original.
"""

import dis
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from sot_notebook.adapters.compiler.listing import Listing, Protected, Row
from sot_notebook.diagnosis.identity import Notes
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import locate_line

_GENERATED = re.compile(r"^[#$]+(?:\$?resume_\d+@)*(.*?)(?:_[0-9a-f]{5})?$")

_originals: Notes[dict[int, Row]] = Notes()
"""For each copy, by offset, the instruction that the user's function has there."""


def note_copy(copy: CodeType, source: CodeType, offsets: Iterable[tuple[int, int]]) -> None:
    """`offsets` pairs each copied instruction's offset in `copy` with that in `source`."""
    if has_true_lines(source):
        rows = {row.offset: row for row in _rows(source)}
        _originals.set(copy, {new: rows[old] for new, old in offsets})


def real_offsets(code: CodeType, instructions: Sequence[Any]) -> list[int]:
    """An offset for each of SOT's instructions. From 3.13 it splits some in two, without one."""
    offsets: list[int] = []
    for real in dis.get_instructions(code):
        if real.opname != "EXTENDED_ARG":
            offsets += [real.offset] * (2 if instructions[len(offsets)].offset is None else 1)
    return offsets


def has_true_lines(code: CodeType) -> bool:
    return not _GENERATED.match(code.co_name) or _originals.get(code) is not None


def start_of(code: CodeType) -> Location:
    linenos = (row.lineno for row in (_originals.get(code) or {}).values())
    lineno = next(filter(None, linenos), code.co_firstlineno)
    return locate_line(code.co_filename, lineno, _GENERATED.sub(r"\1", code.co_name))


def function_name(code: CodeType) -> str:
    qualified = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return _GENERATED.sub(r"\1", qualified)


def listing_of(code: CodeType) -> Listing:
    table = getattr(dis.Bytecode(code), "exception_entries", ())
    protected = (Protected(row.start, row.end, row.target) for row in table)
    return Listing(code, start_of(code), _rows(code), protected)


def _rows(code: CodeType) -> Iterator[Row]:
    originals = _originals.get(code)
    lines = {
        offset: lineno for start, end, lineno in code.co_lines() for offset in range(start, end, 2)
    }
    for instruction in dis.get_instructions(code):
        lineno, span = lines.get(instruction.offset), None
        if originals is not None:
            # What SOT adds is loads for the next copied instruction.
            copied = next((offset for offset in originals if offset >= instruction.offset), None)
            lineno = None if copied is None else originals[copied].lineno
            span = originals[copied].span if copied == instruction.offset else None
        elif sys.version_info >= (3, 11) and (where := instruction.positions):
            end = where.end_col_offset if where.end_lineno == lineno else None
            span = None if where.col_offset is None else (where.col_offset, end)
        is_operator = instruction.opname == "BINARY_OP"
        argument = instruction.argrepr if is_operator else instruction.argval
        yield Row(instruction.offset, instruction.opname, argument, lineno, span)
