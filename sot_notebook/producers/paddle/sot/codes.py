"""Names and lines for code objects, those that SOT generates included.

SOT copies part of a function to make a continuation or a loop body. The copy's line table is off
by an instruction, and by one more in each copy of a copy, so lines are taken from the original.
"""

from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from sot_notebook.producers.compiler.listing import CodeListing, Protected, Row
from sot_notebook.support.bytecode import exception_table, read_instructions
from sot_notebook.support.resumed_code import SOT_GENERATED, function_name
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import locate_line

_originals: WeakIdentityMap[dict[int, Row]] = WeakIdentityMap()
"""For each copy, by offset, the instruction that the user's function has there."""


def note_copy(copy: CodeType, source: CodeType, offsets: Iterable[tuple[int, int]]) -> None:
    """`offsets` pairs each copied instruction's offset in `copy` with that in `source`."""
    if has_true_lines(source):
        rows = {row.offset: row for row in _rows(source)}
        _originals[copy] = {new: rows[old] for new, old in offsets}


def real_offsets(code: CodeType, instructions: Sequence[Any]) -> list[int]:
    """An offset for each of SOT's instructions. From 3.13 it splits some in two, without one."""
    offsets: list[int] = []
    for real in read_instructions(code):
        if real.opname != "EXTENDED_ARG":
            offsets += [real.offset] * (2 if instructions[len(offsets)].offset is None else 1)
    return offsets


def has_true_lines(code: CodeType) -> bool:
    return not SOT_GENERATED.match(code.co_name) or _originals.get(code) is not None


def start_of(code: CodeType) -> Location:
    linenos = (row.lineno for row in (_originals.get(code) or {}).values())
    lineno = next(filter(None, linenos), code.co_firstlineno)
    return locate_line(code.co_filename, lineno, function_name(code.co_name))


def listing_of(code: CodeType) -> CodeListing:
    protected = (Protected(row.start, row.end, row.target) for row in exception_table(code))
    return CodeListing(code, start_of(code), _rows(code), protected)


def _rows(code: CodeType) -> Iterator[Row]:
    originals = _originals.get(code)
    for instruction in read_instructions(code):
        lineno, span = instruction.lineno, None
        if originals is not None:
            # What SOT adds is loads for the next copied instruction.
            copied = next((offset for offset in originals if offset >= instruction.offset), None)
            lineno = None if copied is None else originals[copied].lineno
            span = originals[copied].span if copied == instruction.offset else None
        elif instruction.span:
            last_line, start, end = instruction.span
            span = start, end if last_line == lineno else None
        is_operator = instruction.opname == "BINARY_OP"
        argument = instruction.argrepr if is_operator else instruction.argval
        yield Row(instruction.offset, instruction.opname, argument, lineno, span)
