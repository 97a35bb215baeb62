"""Writes the line and exception tables of code objects."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

from sot_notebook.engine.interpreter.bytecode import VERSION, Instruction

_NO_COLUMNS, _LONG_FORM, _NO_LOCATION = 13, 14, 15


def one_place(size: int, instruction: Instruction, first_lineno: int) -> bytes:
    """A table that puts `size` bytes of code at the instruction's place."""
    if VERSION == (3, 10):
        return lines_310([(size, instruction.lineno)], first_lineno)
    form, place = _NO_COLUMNS, b""
    if instruction.span is not None:
        last_line, start, end = instruction.span
        lines = max(last_line - instruction.lineno, 0)
        form, place = _LONG_FORM, _varint(lines) + _varint(start + 1) + _varint(end + 1)
    first, *rest = _headers(form, size)
    start_of_first = first + _varint((instruction.lineno - first_lineno) << 1)
    return place.join([start_of_first, *[header + b"\0" for header in rest], b""])


def nowhere(size: int) -> bytes:
    """Entries for `size` bytes of code with no line (3.11+)."""
    return b"".join(_headers(_NO_LOCATION, size))


def lines_310(runs: Iterable[tuple[int, int]], lineno: int) -> bytes:
    """3.10's table, from runs of fewer than 255 bytes with their lines."""
    table = bytearray()
    for size, line in runs:
        while abs(line - lineno) > 127:
            step = 127 if line > lineno else -127
            table += bytes((0, step & 255))
            lineno += step
        table += bytes((size, (line - lineno) & 255))
        lineno = line
    return bytes(table)


def shifted_exception_table(rows: Iterable[Any], shift: int) -> bytes:
    """The table for `rows` after `shift` bytes of code were put in front."""
    table = bytearray()
    for row in rows:
        start = len(table)
        offsets = row.start + shift, row.end - row.start, row.target + shift
        for number in (*(offset // 2 for offset in offsets), row.depth << 1 | row.lasti):
            # Unlike the line table, this one has the most significant six bits first.
            *high, low = (byte & 63 for byte in reversed(_varint(number)))
            table += bytes((*(bits | 64 for bits in high), low))
        table[start] |= 128
    return bytes(table)


@cache
def _headers(form: int, size: int) -> list[bytes]:
    """One header for every eight code units."""
    units = size // 2
    return [bytes((128 | form << 3 | min(units - done, 8) - 1,)) for done in range(0, units, 8)]


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 64:
        encoded.append(64 | number & 63)
        number >>= 6
    return bytes((*encoded, number))
