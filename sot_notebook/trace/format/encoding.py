"""Writes a run as JSON tables in which each distinct record, sequence and text appears once."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from sot_notebook.trace.format.schema import (
    Fixed,
    Nullable,
    Record,
    Scalar,
    Sequence,
    Shape,
    Table,
    columns,
    shape_of,
)
from sot_notebook.trace.run import Saved

FORMAT = "sot_notebook"
VERSION = 2

Edits: TypeAlias = Mapping[type, Callable[[Any], Any]]
"""For a record class, a function that gives the record to write in place of each one."""

_Write: TypeAlias = Callable[[Any], object]


def encode(run: Saved, edits: Edits | None = None) -> bytes:
    """The run as UTF-8 JSON. Equal runs give equal bytes."""
    if not isinstance(run, Saved):
        raise TypeError(f"Expected the record of a run, not {type(run).__name__}")
    encoder = _Encoder(edits or {})
    cls: type = type(run)
    encoder.writer(shape_of(cls))(run)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "kind": cls.__name__,
        "text": list(encoder.text),
        "tables": {
            name: {**_heading(table), "rows": list(rows)}
            for name, (table, rows) in encoder.tables.items()
            if rows
        },
    }
    text = json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    # A lone surrogate has no UTF-8 form, and its backslash form is a JSON escape.
    return text.encode(errors="backslashreplace")


class _Encoder:
    """Collects a run's records, sequences and texts into tables, each distinct one once."""

    def __init__(self, edits: Edits) -> None:
        self.text: dict[str, int] = {}
        self.tables: dict[str, tuple[Table, dict[tuple[object, ...], int]]] = {}
        self._edits = edits
        self._writers: dict[Shape, _Write] = {}

    def writer(self, shape: Shape) -> _Write:
        """A function from a value of that shape to its cell."""
        if isinstance(shape, Nullable):
            write = self.writer(shape.inner)
            return lambda value: None if value is None else write(value)
        if shape not in self._writers:
            self._writers[shape] = (
                self._scalar_writer(shape) if isinstance(shape, Scalar) else self._row_writer(shape)
            )
        return self._writers[shape]

    def _scalar_writer(self, shape: Scalar) -> _Write:
        text = self.text
        # int and bool also turn NumPy's scalars into ones that JSON takes.
        writers: dict[str, _Write] = {
            "int": int,
            "bool": bool,
            "float": _write_float,
            "text": lambda value: text.setdefault(value, len(text)),
        }
        return writers[shape.name]

    def _row_writer(self, table: Table) -> _Write:
        cells_of = self._cells_writer(table)
        # Sequences that may hold None share a table with those that may not.
        _, rows = self.tables.setdefault(table.name, (table, {}))
        # Producers share most objects between steps. Holding each keeps its id from being reused.
        seen: dict[int, int] = {}
        held: list[object] = []

        def write(value: object) -> int:
            index = seen.get(id(value))
            if index is None:
                index = seen[id(value)] = rows.setdefault(cells_of(value), len(rows))
                held.append(value)
            return index

        return write

    def _cells_writer(self, table: Table) -> Callable[[Any], tuple[object, ...]]:
        writers = [self.writer(column) for column in columns(table)]
        if isinstance(table, Sequence):
            return lambda items: tuple(map(writers[0], items))
        if isinstance(table, Fixed):
            return lambda parts: tuple(w(part) for w, part in zip(writers, parts, strict=True))
        fields = list(zip(table.fields, writers, strict=True))
        edit = self._edits.get(table.cls)

        def cells_of(record: object) -> tuple[object, ...]:
            if edit is not None:
                record = edit(record)
            return tuple([write(getattr(record, name)) for name, write in fields])

        return cells_of


def _heading(table: Table) -> dict[str, list[str]]:
    types = {"types": [column.name for column in columns(table)]}
    return {"names": list(table.fields), **types} if isinstance(table, Record) else types


def _write_float(value: float) -> float | str:
    """A float's cell, which is a string for what JSON cannot keep.

    JSON has no NaN or infinity, and tools that reformat it drop the sign of zero.
    """
    value = float(value)
    if math.isfinite(value) and (value != 0 or math.copysign(1, value) > 0):
        return value
    return json.dumps(value)
