"""Reads the JSON tables back into records, checking every cell against its field's shape."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, cast, get_args

from sot_notebook.trace.format.encoding import FORMAT, VERSION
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

_Read: TypeAlias = Callable[[Any], Any]
_KINDS = {cls.__name__: cls for cls in get_args(Saved)}
_SPELLED_FLOATS = ("NaN", "Infinity", "-Infinity", "-0.0")
_UPGRADE = "Upgrade sot_notebook"


class FormatError(ValueError):
    """The cause of a refusal, worded to follow the file's name."""


def damaged(cause: str) -> FormatError:
    return FormatError(f"it is damaged: {cause}")


def decode(document: object) -> Saved:
    """The run in a parsed JSON document. Only the trace's own record classes are built."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise FormatError(f'it is not a sot_notebook trace: it has no "format": "{FORMAT}"')
    version, kind = document.get("version"), document.get("kind")
    if type(version) is not int or version < 1:
        raise damaged(f"its version is {version!r:.40}")
    if version > VERSION:
        raise FormatError(
            f"it is in format version {version}, which is newer than this sot_notebook reads "
            f"({VERSION}). {_UPGRADE}"
        )
    if not isinstance(kind, str) or kind not in _KINDS:
        raise damaged(f"its kind is {kind!r:.40}, not one of {', '.join(_KINDS)}")
    return cast(Saved, _Decoder(document).reader(shape_of(_KINDS[kind]), "the run")(0))


class _Decoder:
    """Builds records from a document's tables, and checks each cell against its field."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._text = _list_of(str, document.get("text"), '"text"')
        self._tables = document.get("tables")
        self._rows: dict[Table, list[Any]] = {}
        self._sequences: dict[Sequence, dict[int, tuple[object, ...]]] = {}

    def reader(self, shape: Shape, place: str) -> _Read:
        """A function from a cell to a value of that shape. `place` names the cell in errors."""
        if isinstance(shape, Nullable):
            read = self.reader(shape.inner, place)
            return lambda cell: None if cell is None else read(cell)
        if not isinstance(shape, Scalar):
            if shape not in self._rows:
                self._rows[shape] = self._read_table(shape)
            read = _index_reader(self._rows[shape], shape.name, place)
            return self._sequence_reader(shape, read) if isinstance(shape, Sequence) else read
        if shape.name == "text":
            read_text = _index_reader(self._text, "text", place)
            return _choice_reader(read_text, shape.choices, place) if shape.choices else read_text
        return lambda cell: _read_number(cell, shape.name, place)

    def _sequence_reader(self, shape: Sequence, read_row: _Read) -> _Read:
        """Build each sequence when a field refers to it, since the field says if None may occur."""
        read_item = self.reader(shape.item, f"an item of {shape.name}")
        built = self._sequences.setdefault(shape, {})

        def read(cell: Any) -> tuple[object, ...]:
            row = read_row(cell)
            if cell not in built:
                built[cell] = tuple(map(read_item, row))
            return built[cell]

        return read

    def _read_table(self, table: Table) -> list[Any]:
        """A table's records or pairs. The rows of a table of sequences are left as they are."""
        if not isinstance(self._tables, dict):
            raise damaged('it has no "tables"')
        if table.name not in self._tables:
            return []
        stored = self._tables[table.name]
        if not isinstance(stored, dict):
            raise damaged(f"the table {table.name} is not an object")
        rows = _list_of(list, stored.get("rows"), f'"rows" of {table.name}')
        types = _list_of(str, stored.get("types"), f'"types" of {table.name}')
        if not isinstance(table, Record):
            _check_types(types, columns(table), table.name)
        if isinstance(table, Sequence):
            return rows
        if isinstance(table, Fixed):
            _check_width(rows, len(table.parts), table.name)
            readers = [self.reader(part, f"a part of {table.name}") for part in table.parts]
            return [tuple(read(row[i]) for i, read in enumerate(readers)) for row in rows]
        names = _list_of(str, stored.get("names"), f'"names" of {table.name}')
        _check_names(names, table)
        _check_types(types, [table.fields[name] for name in names], table.name)
        _check_width(rows, len(names), table.name)
        return self._read_records(table, names, rows)

    def _read_records(self, table: Record, names: list[str], rows: list[Any]) -> list[object]:
        """A field that is newer than the file has no column, and takes its default."""
        cells = [
            (name, index, self.reader(table.fields[name], f"{table.name}.{name}"))
            for index, name in enumerate(names)
        ]
        return [table.cls(**{name: read(row[i]) for name, i, read in cells}) for row in rows]


def _index_reader(rows: list[Any], name: str, place: str) -> _Read:
    def read(cell: object) -> object:
        if type(cell) is not int or not 0 <= cell < len(rows):
            raise damaged(f"{place} refers to row {cell!r:.40} of {name}, which has {len(rows)}")
        return rows[cell]

    return read


def _choice_reader(read_text: _Read, choices: tuple[str, ...], place: str) -> _Read:
    def read(cell: object) -> object:
        text = read_text(cell)
        if text not in choices:
            raise damaged(f"{place} is {text!r:.40}, not one of {', '.join(choices)}")
        return text

    return read


def _read_number(cell: Any, name: str, place: str) -> object:
    if type(cell).__name__ == name:
        return cell
    # A reformatter may have written 1.0 as 1. Going through text, a huge integer cannot overflow.
    if name == "float" and (type(cell) is int or cell in _SPELLED_FLOATS):
        return float(str(cell))
    raise damaged(f"{place} is {cell!r:.40}, which is no {name}")


def _list_of(item_type: type, found: object, place: str) -> list[Any]:
    if not isinstance(found, list) or not all(type(item) is item_type for item in found):
        raise damaged(f"{place} is not a list of {item_type.__name__}")
    return found


def _check_names(names: list[str], table: Record) -> None:
    for name in table.fields:
        if name not in names and name not in table.defaults:
            raise damaged(f"the table {table.name} lacks the column {name}")
    for name in names:
        if name not in table.fields:
            raise FormatError(
                f"its table {table.name} has the column {name!r:.40}, which is newer than this "
                f"sot_notebook reads. {_UPGRADE}"
            )
    if len(set(names)) < len(names):
        raise damaged(f"the table {table.name} has a column twice")


def _check_types(types: list[str], shapes: Iterable[Shape], name: str) -> None:
    if types != (expected := [shape.name for shape in shapes]):
        raise damaged(f'"types" of {name} is {types!r:.200}, not {expected}')


def _check_width(rows: list[Any], width: int, name: str) -> None:
    for number, row in enumerate(rows):
        if len(row) != width:
            raise damaged(f"row {number} of {name} has {len(row)} cells, not {width}")
