"""Reads SOT's opcode executors."""

from collections.abc import Iterator
from typing import Any

import paddle

from sot_notebook.producers.compiler import wording
from sot_notebook.producers.compiler.listing import CodeListing
from sot_notebook.producers.paddle.sot import graphs, values
from sot_notebook.producers.paddle.sot.codes import listing_of
from sot_notebook.producers.paddle.versions import (
    frame_of,
    statements_so_far,
    translates_exceptions,
)
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.translation import ExceptionEntry, Local, Value


class SotReader:
    """Reads the executors of one translation. A run's translations share `listings`."""

    def __init__(self, listings: WeakIdentityMap[CodeListing]) -> None:
        self._listings = listings
        self.describe = values.SotDescriber()

    def listing(self, executor: Any) -> CodeListing:
        return self._listings.get_or_make(frame_of(executor).code, listing_of)

    def layer(self, executor: Any) -> object | None:
        return layer_of(executor)

    def stack(self, executor: Any) -> tuple[Value, ...]:
        return tuple(map(self.describe, executor.stack._data))

    def locals(self, executor: Any) -> tuple[Local, ...]:
        frame = frame_of(executor)
        return tuple(
            Local(wording.as_written(name), self.describe(variable))
            for name, variable in (frame.locals | frame.cells).items()
            # A loop body takes its iterator under a generated name.
            if not name.startswith("object_") and hasattr(type(variable), "get_py_value")
        )

    def exceptions(self, executor: Any) -> tuple[ExceptionEntry, ...]:
        if not translates_exceptions():
            return ()
        stack = executor.exception_stack
        entries = [_entry(variable, in_flight=False) for variable in stack._exception_stack]
        if stack._current_exception is not None:
            entries.append(_entry(stack._current_exception, in_flight=True))
        return tuple(entries)

    def blocks(self, executor: Any) -> list[int]:
        blocks = frame_of(executor).block_stack
        return [block.handler.offset for block in blocks if block.handler]

    def newest_ops(self, executor: Any) -> Iterator[tuple[object, str]]:
        for statement in reversed(statements_so_far(executor)):
            yield statement, graphs.op_name(statement)


def layer_of(executor: Any) -> object | None:
    """The layer whose method the executor is in, if any."""
    variable = frame_of(executor).locals.get("self")
    owner = None if variable is None else vars(variable).get("value")
    return owner if issubclass(type(owner), paddle.nn.Layer) else None


def _entry(variable: Any, in_flight: bool) -> ExceptionEntry:
    return ExceptionEntry(
        values.exception_text(variable) or "an exception",
        "in flight" if in_flight else "handled",
        values.exception_text(variable.__cause__),
        values.exception_text(variable.__context__),
    )
