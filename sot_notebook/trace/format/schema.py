"""The shapes of the records, read from their annotations.

The JSON form and the views' TypeScript types are both derived from these.
"""

import dataclasses
from dataclasses import MISSING, dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin, get_type_hints


@dataclass(frozen=True, eq=False)
class Scalar:
    name: Literal["int", "float", "bool", "text"]
    choices: tuple[str, ...] = ()
    """For text, the only values allowed; empty when any is."""


@dataclass(frozen=True, eq=False)
class Nullable:
    inner: "Shape"

    @property
    def name(self) -> str:
        return self.inner.name


@dataclass(frozen=True, eq=False)
class Sequence:
    """The shape of `tuple[X, ...]`."""

    item: "Shape"

    @property
    def name(self) -> str:
        return f"{self.item.name}[]"


@dataclass(frozen=True, eq=False)
class Fixed:
    """The shape of `tuple[X, Y]`."""

    parts: tuple["Shape", ...]

    @property
    def name(self) -> str:
        return f"[{', '.join(part.name for part in self.parts)}]"


@dataclass(frozen=True, eq=False)
class Record:
    cls: type[Any]
    fields: dict[str, "Shape"]
    defaults: dict[str, object]

    @property
    def name(self) -> str:
        return self.cls.__name__


Table: TypeAlias = Sequence | Fixed | Record
Shape: TypeAlias = Scalar | Nullable | Table

_SCALARS = {int: Scalar("int"), float: Scalar("float"), bool: Scalar("bool"), str: Scalar("text")}


@cache
def shape_of(annotation: Any) -> Shape:
    """The shape of a record class, or of a field's annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if origin is Literal and all(isinstance(choice, str) for choice in arguments):
        return Scalar("text", arguments)
    if origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
        return Nullable(shape_of(arguments[arguments[0] is NoneType]))
    if origin is tuple and arguments[-1] is ...:
        return Sequence(shape_of(arguments[0]))
    if origin is tuple:
        return Fixed(tuple(map(shape_of, arguments)))
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        hints = get_type_hints(annotation)
        fields = dataclasses.fields(annotation)
        return Record(
            annotation,
            {field.name: shape_of(hints[field.name]) for field in fields},
            {field.name: field.default for field in fields if field.default is not MISSING},
        )
    raise TypeError(
        f"A trace record cannot hold {annotation!r}. Use int, float, bool, str, a Literal of "
        "strings, a record, a tuple of these, or one of these or None."
    )


def columns(table: Table) -> tuple[Shape, ...]:
    """The shapes of a row's cells. A sequence has one, which all its cells share."""
    if isinstance(table, Sequence):
        return (table.item,)
    return table.parts if isinstance(table, Fixed) else tuple(table.fields.values())


def records_in(*shapes: Shape) -> list[Record]:
    """The records among these shapes and inside them, each once, after those that it holds."""
    found: list[Record] = []
    for shape in shapes:
        if isinstance(shape, Nullable):
            found += records_in(shape.inner)
        elif not isinstance(shape, Scalar):
            found += records_in(*columns(shape))
        if isinstance(shape, Record):
            found.append(shape)
    return list(dict.fromkeys(found))
