"""Finds the record of an object, makes new containers, and guards who is the same as whom."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, TypeVar

from sot_notebook.engine.interpreter import primitives
from sot_notebook.engine.translator.describe import type_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.records import (
    LONG,
    DequeRecord,
    DictRecord,
    ExceptionVariable,
    FieldRecord,
    ListRecord,
    Record,
    SetRecord,
    clash,
    overlap,
    part_of,
)
from sot_notebook.engine.translator.segment import Segment, display_template
from sot_notebook.engine.translator.variables import Stage, Variable

_Record = TypeVar("_Record", bound=Record)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_MAX_PAIRED = 8
"""A guard for each pair says which two became one object, but their number grows as a square."""
_flags_of = vars(type)["__flags__"].__get__


def is_mutable_class(cls: type) -> bool:
    return bool(_flags_of(cls) & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE)


class Heap:
    """The records of all mutable objects that one segment has read or written."""

    def __init__(self, segment: Segment) -> None:
        self.segment = segment
        self._records: dict[tuple[int, type], Record] = {}
        self._namespaces: dict[Variable, DictRecord] = {}
        self._class_attributes: dict[tuple[int, str, int], Variable] = {}
        self._class_writes: dict[str, tuple[type, Variable]] = {}

    # Records

    def record(self, variable: Variable, kind: type[_Record]) -> _Record:
        key = id(variable.value), kind
        record = self._records.get(key)
        if record is None:
            if variable.stage is Stage.COMPUTE:
                raise Break(Reason.UNMODELLED, f"the inside of a {type_name(variable.value)}")
            record = self._records[key] = kind(self.segment, variable)
        elif record.variable is not variable:
            self.segment.identical(variable, record.variable)
        return record  # type: ignore[return-value]

    def find(self, variable: Variable, kind: type[_Record]) -> _Record | None:
        """The record that was made along with a fresh object."""
        return self._records.get((id(variable.value), kind))  # type: ignore[return-value]

    def list_record(self, variable: Variable) -> ListRecord:
        return self.record(self._checked(variable, list), ListRecord)

    def dict_record(self, variable: Variable) -> DictRecord:
        return self.record(self._checked(variable, dict), DictRecord)

    def set_record(self, variable: Variable) -> SetRecord:
        if self.segment.type_of(variable) is not set:
            raise Break(Reason.UNMODELLED, f"a {type_name(variable.value)}")
        return self.record(variable, SetRecord)

    def deque_record(self, variable: Variable) -> DequeRecord:
        if self.segment.type_of(variable) is not deque:
            raise Break(Reason.UNMODELLED, f"a {type_name(variable.value)}")
        return self.record(variable, DequeRecord)

    def fields(self, variable: Variable) -> FieldRecord:
        if issubclass(self.segment.type_of(variable), BaseException):
            return self.record(variable, ExceptionVariable)
        return self.record(variable, FieldRecord)

    def exception(self, variable: Variable) -> ExceptionVariable:
        return self.record(self._checked(variable, BaseException), ExceptionVariable)

    def _checked(self, variable: Variable, base: type) -> Variable:
        if not issubclass(self.segment.type_of(variable), base):
            raise Break(Reason.UNMODELLED, f"a {type_name(variable.value)} as a {base.__name__}")
        return variable

    def namespace(self, owner: Variable, real: Any) -> DictRecord:
        """The record of `real`, which is the `__dict__` of `owner`."""
        if owner not in self._namespaces:
            label = f"vars({owner.label})"
            variable = self.segment.derive(real, "vars_of({0})", owner, label=label)
            variable.typed = True
            record = self._namespaces[owner] = self.dict_record(variable)
            if owner.fresh:
                record.targets, record.complete = (variable, owner), True
        record = self._namespaces[owner]
        if record.prefix != "":
            record.prefix = f"{owner.label}."  # Of an object's names, the one that is in use.
        return record

    def has_set_attribute_of(self, cls: type) -> bool:
        """Whether the segment has written to the `__dict__` of any instance of `cls`."""
        written = (owner for owner, record in self._namespaces.items() if record.written)
        return any(issubclass(type(owner.value), cls) for owner in written)

    # Classes

    def class_attribute(self, cls: type, name: str, after: type | None = None) -> Variable | None:
        """What the method resolution order of a pinned class gives for `name`."""
        segment = self.segment
        if name in self._class_writes:
            written, item = self._class_writes[name]
            if written is cls and after is None:
                return item
            if type.__subclasscheck__(written, cls):
                raise Break(Reason.UNMODELLED, f"{name}, just set on a base class")
        key = id(cls), name, id(after)
        if key not in self._class_attributes:
            value = primitives.class_attribute(cls, name, after)
            variable = segment.constant(value)
            if is_mutable_class(cls):
                operands = [segment.constant(each) for each in (cls, name, after)]
                template = "class_attribute({0}, {1}" + (")" if after is None else ", {2})")
                owner = operands[0].label if after is None else f"super({operands[2].label})"
                variable = segment.derive(value, template, *operands, label=f"{owner}.{name}")
            self._class_attributes[key] = variable
        variable = self._class_attributes[key]
        return None if segment.is_missing(variable) else variable

    def set_class_attribute(self, cls: type, name: str, item: Variable) -> None:
        if name.startswith("__") or self._class_writes.get(name, (cls,))[0] is not cls:
            raise Break(Reason.UNMODELLED, f"setting {name} on a class")
        type.__setattr__(cls, name, item.value)
        self._class_writes[name] = cls, item
        item.stored = True
        operands = self.segment.constant(cls), self.segment.constant(name), item
        self.segment.effect(operands[:1], "type.__setattr__({0}, {1}, {2})", *operands)

    # New containers

    def new_tuple(self, items: Iterable[Variable]) -> Variable:
        parts = tuple(items)
        value = tuple(part.value for part in parts)
        if all(part.stage is Stage.CONSTANT for part in parts):
            variable = self.segment.constant(value)
        else:
            template = display_template(tuple, len(parts))
            variable = self.segment.derive(value, template, *parts, label="", stage=Stage.COMMIT)
        variable.parts = parts
        return variable

    def new_list(self, items: Sequence[Variable]) -> Variable:
        value = [item.value for item in items]
        variable = self.segment.fresh(value, display_template(list, len(items)), *items)
        self.list_record(variable).items = [*items]
        return variable

    def new_dict(self, pairs: Iterable[tuple[Any, Variable]]) -> Variable:
        """Make a dict in the segment. Its keys are real values that guards have fixed."""
        entries: dict[Any, Any] = dict(pairs)
        value = {key: item.value for key, item in entries.items()}
        flat = [
            each for key, item in entries.items() for each in (self.segment.constant(key), item)
        ]
        variable = self.segment.fresh(value, display_template(dict, len(flat)), *flat)
        record = self.dict_record(variable)
        record.entries, record.complete = entries, True
        return variable

    def tuple_items(self, variable: Variable) -> tuple[Variable, ...]:
        segment = self.segment
        real = self._checked(variable, tuple).value
        if variable.parts is None:
            values = tuple(tuple.__iter__(real))
            if variable.stage is Stage.CONSTANT:
                variable.parts = tuple(map(segment.constant, values))
                return variable.parts
            if len(values) > LONG:
                raise Break(Reason.BULK, "tuple")
            exact = type(real) is tuple
            length = "len({0})" if exact else "tuple.__len__({0})"
            segment.guard(f"{length} == {len(values)}", length, str(len(values)), variable)
            template = "{{0}}[{}]" if exact else "tuple.__getitem__({{0}}, {})"
            variable.parts = tuple(
                part_of(
                    segment, variable, value, template.format(i), label=f"{variable.label}[{i}]"
                )
                for i, value in enumerate(values)
            )
        return variable.parts

    # Aliasing

    def guard_distinctness(self) -> None:
        """Objects that were apart must stay apart, if a write to one would show in the other."""
        groups: dict[type, list[Record]] = {}
        for (_, kind), record in self._records.items():
            if not record.variable.fresh:
                groups.setdefault(kind, []).append(record)
        for records in groups.values():
            written = set().union(*(record.written for record in records))
            involved = [each for each in records if each.written or overlap(written, each.read)]
            if len(involved) > _MAX_PAIRED:
                self._guard_all_apart([record.variable for record in involved])
                continue
            for first, second in combinations(involved, 2):
                if clash(first, second):
                    self.segment.identical(first.variable, second.variable)

    def _guard_all_apart(self, variables: Sequence[Variable]) -> None:
        count = len(variables)
        label = f"({variables[0].label[:40]}, ... {count - 1} more)"
        objects = self.segment.derive((), display_template(tuple, count), *variables, label=label)
        distinct = "len(set(map(id, {0})))"
        self.segment.guard(f"{distinct} == {count}", distinct, str(count), objects)

    def release(self) -> None:
        for record in self._records.values():
            vars(record).clear()
