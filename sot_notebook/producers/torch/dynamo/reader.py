"""Reads Dynamo's instruction translators."""

import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch

from sot_notebook.producers.compiler import wording
from sot_notebook.producers.compiler.listing import CodeListing, Protected, Row
from sot_notebook.producers.torch.dynamo import graphs, values
from sot_notebook.producers.torch.versions import handled_exceptions
from sot_notebook.support.resumed_code import DYNAMO_RESUMED, function_name
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import locate_line
from sot_notebook.trace.translation import ExceptionEntry, Local, Value


def is_resumed(code: CodeType) -> bool:
    return bool(DYNAMO_RESUMED.search(code.co_name))


def start_of(code: CodeType) -> Location:
    return locate_line(code.co_filename, code.co_firstlineno, function_name(code.co_name))


class DynamoReader:
    """Reads the executors of one translation. A run's translations share `listings`."""

    def __init__(self, listings: WeakIdentityMap[CodeListing]) -> None:
        self._listings = listings
        self._describe = values.DynamoDescriber()

    def listing(self, executor: Any) -> CodeListing:
        return self._listings.get_or_make(
            executor.f_code, lambda code: _listing(code, executor.instructions)
        )

    def layer(self, executor: Any) -> object | None:
        variable = executor.symbolic_locals.get("self")
        owner = None if variable is None else values.real_value(variable)
        return owner if issubclass(type(owner), torch.nn.Module) else None

    def stack(self, executor: Any) -> tuple[Value, ...]:
        return tuple(map(self._describe, executor.stack))

    def locals(self, executor: Any) -> tuple[Local, ...]:
        return tuple(
            Local(wording.as_written(name) if name[0] == "_" else name, self._local(executor, held))
            for name, held in executor.symbolic_locals.items()
            if not name.startswith("__nested_")
        )

    def exceptions(self, executor: Any) -> tuple[ExceptionEntry, ...]:
        stack = executor.exn_vt_stack
        entries = [_entry(variable, in_flight=False) for variable in handled_exceptions(stack)]
        if stack._current_exception is not None:
            entries.append(_entry(stack._current_exception, in_flight=True))
        return tuple(entries)

    def blocks(self, executor: Any) -> list[int]:
        if sys.version_info >= (3, 11):
            return []
        return [block.target.offset for block in executor.block_stack if block.target]

    def newest_ops(self, executor: Any) -> Iterator[tuple[object, str]]:
        for node in reversed(executor.output.graph.nodes):
            if graphs.is_op(node):
                yield node, graphs.op_name(node)

    def _local(self, executor: Any, variable: Any) -> Value:
        if type(variable).__name__ == "CellVariable":
            stores = executor.output.side_effects.store_attr_mutations.get(variable, {})
            contents = stores.get("cell_contents", variable.pre_existing_contents)
            variable = variable if contents is None else contents
        return self._describe(variable)


def _listing(code: CodeType, instructions: list[Any]) -> CodeListing:
    table = {
        Protected(entry.start.offset, entry.end.offset + 2, entry.target.offset)
        for instruction in instructions
        if (entry := instruction.exn_tab_entry)
    }
    innermost_first = sorted(table, key=lambda row: row.end - row.start)
    return CodeListing(code, start_of(code), map(_row, instructions), innermost_first)


def _row(instruction: Any) -> Row:
    where = instruction.positions
    lineno, span = instruction.starts_line, None
    if where is not None and where.lineno:
        lineno = where.lineno
        if where.col_offset is not None:
            span = where.col_offset, where.end_col_offset if where.end_lineno == lineno else None
    argument = instruction.target.offset if instruction.target else instruction.argval
    return Row(instruction.offset, instruction.opname, argument, lineno, span)


def _entry(variable: Any, in_flight: bool) -> ExceptionEntry:
    links = vars(values.exception_state(variable))
    cause, context = (
        values.exception_text(links[name]) if name in links else None
        for name in ("__cause__", "__context__")
    )
    text = values.exception_text(variable) or "an exception"
    return ExceptionEntry(text, "in flight" if in_flight else "handled", cause, context)
