"""The instructions of one code object as a translator sees them, with their lines and handlers."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from types import CodeType
from typing import NamedTuple

from sot_notebook.producers.compiler import wording
from sot_notebook.trace.handlers import through_cleanup
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import locate_line
from sot_notebook.trace.translation import Handler, Instruction


class Row(NamedTuple):
    """One instruction. A translator may have rewritten it, so offsets are the translator's."""

    offset: int
    opname: str
    argument: object
    lineno: int | None
    """`None` unless the instruction is known to have a line of its own."""
    span: tuple[int, int | None] | None


class Protected(NamedTuple):
    """A row of the exception table. `end` is excluded."""

    start: int
    end: int
    target: int


class CodeListing:
    """A code object's instructions, with their source lines and exception handlers.

    `start` is where the code begins: its first line, or the line at which it resumes.
    """

    def __init__(
        self, code: CodeType, start: Location, rows: Iterable[Row], table: Iterable[Protected]
    ) -> None:
        # Generated code is shown under the name of the function that it continues.
        self.code = code.replace(co_name=start.function)
        self.original = code
        self.start = start
        self._rows = {row.offset: row for row in rows}
        self._table = list(table)
        self._locations: dict[int, Location] = {}
        self._handlers: dict[int, tuple[Handler, ...]] = {}

    @cached_property
    def instructions(self) -> dict[int, Instruction]:
        """The instructions, by offset."""
        instructions, lineno = {}, self.start.lineno
        for offset, row in self._rows.items():
            lineno = row.lineno or lineno
            instructions[offset] = Instruction(offset, row.opname, _argument(row), lineno)
        return instructions

    def location(self, offset: int) -> Location:
        if offset not in self._locations:
            lineno = self.instructions[offset].lineno or self.start.lineno
            self._locations[offset] = locate_line(
                self.start.filename, lineno, self.start.function, self._rows[offset].span
            )
        return self._locations[offset]

    def handlers(self, offset: int, blocks: Sequence[int]) -> tuple[Handler, ...]:
        """Where an exception at `offset` would go, innermost last.

        `blocks` are the targets on the block stack, which is what Python 3.10 has for a table.
        """
        if not self._table:
            return through_cleanup(
                Handler("block", target, self._handler_line(target)) for target in reversed(blocks)
            )
        if offset not in self._handlers:
            self._handlers[offset] = through_cleanup(
                Handler("table", row.target, self._handler_line(row.target), (row.start, row.end))
                for row in self._unwind(offset)
            )
        return self._handlers[offset]

    def is_cleanup(self, target: int) -> bool:
        """Whether the handler at `target` is a block that Python's compiler added."""
        first = [row.opname for row in self._rows_from(target, 4)]
        if self._table:
            return first[0] != "PUSH_EXC_INFO"
        # Python 3.10 has one such block, which deletes the name of `except ... as name`.
        kinds = [opname.partition("_")[0] for opname in first]
        return kinds == ["LOAD", "STORE", "DELETE", "RERAISE"]

    def has_line(self, offset: int) -> bool:
        """Whether an instruction has a line. Only code with handlers has some that do not."""
        return not self._table or self._rows[offset].span is not None

    def except_clause(self, handlers: Sequence[Handler]) -> Location | None:
        """The innermost of `handlers` that is an `except` clause, not a `with` or a `finally`."""
        for handler in reversed(handlers):
            if handler.lineno is not None:
                clause = locate_line(self.start.filename, handler.lineno, self.start.function)
                if clause.line.startswith(("except ", "except:", "except(", "except*")):
                    return clause
        return None

    def first_protected(self) -> Location | None:
        """The first `try` or `with` statement that has a row in the exception table."""
        for row in self._table:
            if self._handler_line(row.target) is not None:
                before = max((offset for offset in self._rows if offset < row.start), default=0)
                return self.location(before)
        return None

    def _unwind(self, offset: int) -> list[Protected]:
        """The rows that an exception passes through if each handler raises it again."""
        passed: list[Protected] = []
        while row := next((row for row in self._table if row.start <= offset < row.end), None):
            if row in passed:
                break
            passed.append(row)
            offset = row.target
        return passed

    def _handler_line(self, target: int) -> int | None:
        """A handler's line, or `None` for a clean-up block that Python's compiler added."""
        if target not in self._rows or self.is_cleanup(target):
            return None
        return self._rows_from(target, 2 if self._table else 1)[-1].lineno

    def _rows_from(self, start: int, count: int) -> list[Row]:
        return list(islice((row for offset, row in self._rows.items() if offset >= start), count))


def _argument(row: Row) -> str:
    if "CONST" in row.opname:
        return wording.describe(row.argument, lambda value: None)
    return wording.as_written(str(row.argument)) if type(row.argument) in (str, int) else ""
