"""What a recording knows of each mutable object: one record per real object.

The program really runs, so the real object always holds the true values. A record adds where each
of them came from, and reads an object from before the segment no further than the program does.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Set
from types import FunctionType, MethodType
from typing import Any

from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.translator.describe import describe, type_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.runtime import keys_of, read_field
from sot_notebook.engine.translator.segment import NUMBERS, SCALARS, Kinds, Segment, slots
from sot_notebook.engine.translator.variables import Variable

LONG = 256
"""A container with more items than this is not guarded item by item."""

EVERYTHING: Any = object()

_NEVER_EMPTY = Kinds(FunctionType, MethodType)
"""Types that cannot be subclassed and whose fields always hold something."""


class Record:
    def __init__(self, segment: Segment, variable: Variable) -> None:
        self.segment = segment
        self.variable = variable
        self.real = variable.value
        self.label = variable.label
        """What the labels of its items start with."""
        self.targets: tuple[Variable, ...] = (variable,)
        """Effects on it are replayed if any of these is from before the segment, or outlives it."""
        self.read: set[Hashable] = set()
        self.written: set[Hashable] = set()
        """The keys touched, or EVERYTHING: two records that clash must be different objects."""

    def log(self, key: Hashable, template: str, *operands: Variable) -> None:
        """Note a write. In `template`, `{0}` is the object."""
        self.written.add(key)
        for operand in operands:
            operand.stored = True
        effect = self.segment.effect(self.targets, template, self.variable, *operands)
        if not self.variable.fresh:
            shown = (each.label or describe(each.value) for each in effect.operands)
            effect.text = template.format(*shown)

    def log_call(self, method: Any, *args: Variable, key: Hashable = EVERYTHING) -> None:
        """Note a write that was made by calling a builtin's method on the object."""
        template = f"{{1}}({', '.join(['{0}', *slots(len(args), 2)])})"
        self.log(key, template, self.segment.constant(method), *args)

    def part(self, value: Any, template: str, *operands: Variable, **more: Any) -> Variable:
        return part_of(self.segment, self.variable, value, template, *operands, **more)


def part_of(
    segment: Segment, whole: Variable, value: Any, template: str, *operands: Variable, **more: Any
) -> Variable:
    """Something read out of `whole`. If that came from a real call, it will vary as well."""
    variable = segment.derive(value, template, whole, *operands, **more)
    variable.dynamic |= whole.dynamic
    return variable


class ListRecord(Record):
    """What a recording has read from and written to one list."""

    def __init__(self, segment: Segment, variable: Variable) -> None:
        super().__init__(segment, variable)
        self.items: list[Variable] | None = None
        self.appended: list[Variable] = []
        """What was appended while `items` was still unknown."""
        self._first_length: Variable | None = None
        self._read_items: dict[int, Variable] = {}

    def first_length(self) -> Variable:
        """The length before the segment."""
        if self._first_length is None:
            self.read.add(EVERYTHING)
            length = list.__len__(self.real) - len(self.appended)
            builtin = "len" if type(self.real) is list else "list.__len__"
            self._first_length = self.part(length, builtin + "({0})", label=f"len({self.label})")
            self._first_length.typed = True
        return self._first_length

    def first_item(self, index: Variable) -> Variable:
        """An item as it was before the segment. A replay misses if the index is out of range."""
        self.read.add(EVERYTHING)
        if index.known and index.value in self._read_items:
            return self._read_items[index.value]
        template = "{0}[{1}]" if type(self.real) is list else "list.__getitem__({0}, {1})"
        label = f"{self.label}[{index.label}]"
        item = self.part(list.__getitem__(self.real, index.value), template, index, label=label)
        item.dynamic |= not index.known
        self.segment.required.append(item)
        if index.known:
            self._read_items[index.value] = item
        return item

    def open(self) -> list[Variable]:
        """All the items, to be changed in step with the real list."""
        if self.items is None:
            length = self.first_length()
            keeps_growing = length.label in self.segment.history.restless and length.value
            if length.value > LONG or (keeps_growing and type(self.real[0]) in NUMBERS):
                raise Break(Reason.BULK, "list")
            indexes = map(self.segment.constant, range(self.segment.fix(length)))
            self.items = [*map(self.first_item, indexes), *self.appended]
        return self.items

    def append(self, item: Variable) -> None:
        list.append(self.real, item.value)
        (self.appended if self.items is None else self.items).append(item)
        self.log(EVERYTHING, "list.append({0}, {1})", item)


class DequeRecord(Record):
    def __init__(self, segment: Segment, variable: Variable) -> None:
        super().__init__(segment, variable)
        self.items: deque[Variable] | None = None
        self._first = tuple(self.real) if len(self.real) <= LONG else None
        self._pushes: list[tuple[Any, Variable]] = []
        """The appends to either end that were made while `items` was still unknown."""

    def open(self) -> deque[Variable]:
        """All the items, to be changed in step with the real deque."""
        if self.items is None:
            restless = f"len({self.variable.label})" in self.segment.history.restless
            if self._first is None or restless:
                raise Break(Reason.BULK, "deque")
            self.read.add(EVERYTHING)
            self.segment.fix(self.part(len(self._first), "len({0})"))
            limit = self.segment.fix(self.part(self.real.maxlen, "{0}.maxlen"))
            first = (self.part(item, f"{{0}}[{index}]") for index, item in enumerate(self._first))
            self.items = deque(first, limit)
            for method, item in self._pushes:
                method(self.items, item)
        return self.items

    def push(self, method: Any, item: Variable) -> None:
        method(self.real, item.value)
        if self.items is None:
            self._pushes.append((method, item))
        else:
            method(self.items, item)
        self.log_call(method, item)


class DictRecord(Record):
    """What a recording has read from and written to one dict or namespace."""

    def __init__(self, segment: Segment, variable: Variable) -> None:
        super().__init__(segment, variable)
        self.entries: dict[Any, Variable | None] = {}
        """None stands for a key that is known to be absent."""
        self.complete = False
        """Whether `entries` is the whole dict, in its order."""
        self.blurred = False
        """Whether it was written under a key that varies, so that nothing more can be read."""
        self.prefix: str | None = None
        """For a namespace, what goes before a key to make its label."""
        self._first_keys: tuple[Any, ...] | None = None
        self._base: Any = OrderedDict if issubclass(type(self.real), OrderedDict) else dict

    def get(self, key: Variable) -> Variable | None:
        if self.blurred:
            raise Break(None)
        if key.known and (self.complete or key.value in self.entries):
            return self.entries.get(key.value)
        self.read.add(key.value if key.known else EVERYTHING)
        value = dict.get(self.real, key.value, MISSING)
        exact = type(self.real) is dict
        item = None
        if value is MISSING:
            test = "{1} in {0}" if exact else "dict.__contains__({0}, {1})"
            self.segment.holds(False, test, self.variable, key)
        else:
            template = "{0}.get({1}, MISSING)" if exact else "dict.get({0}, {1}, MISSING)"
            item = self.part(value, template, key, label=self._label(key))
            item.dynamic |= not key.known
            self.segment.is_missing(item)
        if key.known:
            self.entries[key.value] = item
        return item

    def set(self, key: Variable, item: Variable) -> None:
        self._before_write()
        self._base.__setitem__(self.real, key.value, item.value)
        if key.known:
            self.entries[key.value] = item
        self.blurred |= not key.known
        if item.dynamic and self.prefix is not None:
            self.segment.history.varying.add(self._label(key))
        template = "{0}[{1}] = {2}" if type(self.real) is dict else self._method("__setitem__", 2)
        self.log(key.value if key.known else EVERYTHING, template, key, item)

    def delete(self, key: Variable) -> None:
        """Delete a key, which must be known and known to be there."""
        self._before_write()
        self._base.__delitem__(self.real, key.value)
        if self.complete:
            del self.entries[key.value]
        else:
            self.entries[key.value] = None
        template = "del {0}[{1}]" if type(self.real) is dict else self._method("__delitem__", 1)
        self.log(key.value, template, key)

    def move_to_end(self, key: Variable, last: bool) -> None:
        """Move a key of this OrderedDict, which must be known and known to be there."""
        self._before_write()
        OrderedDict.move_to_end(self.real, key.value, last)
        if self.complete:
            self.entries = {each: self.entries[each] for each in keys_of(self.real)}
        self.log_call(OrderedDict.move_to_end, key, self.segment.constant(last))

    def open(self, fix_key: Callable[[Variable], Any]) -> dict[Any, Variable]:
        """All the entries. The same keys in the same order, and the same writes, end the same."""
        if not self.complete:
            keys = keys_of(self.real) if self._first_keys is None else self._first_keys
            if self.blurred or len(keys) > LONG:
                raise Break(Reason.BULK, "dict")
            self.read.add(EVERYTHING)
            label = f"list({self.label})"
            listed = self.segment.derive(keys, "keys_of({0})", self.variable, label=label)
            listed.typed = True
            fix_key(listed)
            self.entries = {key: self.get(self.segment.constant(key)) for key in keys_of(self.real)}
            self.complete = True
        return self.entries  # type: ignore[return-value]

    def _before_write(self) -> None:
        if self._first_keys is None and not self.complete:
            self._first_keys = keys_of(self.real)

    def _method(self, name: str, count: int) -> str:
        return f"{self._base.__name__}.{name}({{0}}, {{1}}{', {2}' * (count - 1)})"

    def _label(self, key: Variable) -> str:
        if self.prefix is not None and type(key.value) is str:
            return self.prefix + key.value
        return f"{self.label}[{key.label}]"


class SetRecord(Record):
    """What a recording has read from and written to one set.

    Every member that the program names is fixed by a guard.
    """

    def __init__(self, segment: Segment, variable: Variable) -> None:
        super().__init__(segment, variable)
        self.complete = variable.fresh

    def contains(self, member: Variable) -> bool:
        if EVERYTHING in self.written and not self.complete:
            raise Break(None)
        found = member.value in self.real
        if not self.complete and member.value not in self.read | self.written:
            self.read.add(member.value)
            self.segment.holds(found, "{1} in {0}", self.variable, member)
        return found

    def open(self, fix_members: Callable[[Variable], Any]) -> None:
        if self.written and not self.variable.fresh:
            # The order of a set depends on its history, which no guard can see.
            raise Break(Reason.UNMODELLED, "the order of a set that was just changed")
        if not self.complete:
            self.read.add(EVERYTHING)
            listed = self.segment.derive(tuple(self.real), "tuple({0})", self.variable)
            listed.typed = True
            fix_members(listed)
            self.complete = True


class FieldRecord(Record):
    """What descriptors written in C hold: slots, a cell's contents, a function's code."""

    def __init__(self, segment: Segment, variable: Variable) -> None:
        super().__init__(segment, variable)
        self.fields: dict[Any, Variable] = {}

    def get(self, descriptor: Any, label: str | None = None) -> Variable:
        """The field, which holds MISSING if it is empty."""
        if descriptor not in self.fields:
            value = read_field(self.real, descriptor)
            if not self.variable.fresh:
                self.read.add(descriptor)
                label = label or f"{self.variable.label}.{descriptor.__name__}"
                if descriptor.__objclass__ in _NEVER_EMPTY:
                    field = self.part(value, f"{{0}}.{descriptor.__name__}", label=label)
                else:
                    operand = self.segment.constant(descriptor)
                    field = self.part(value, "read_field({0}, {1})", operand, label=label)
            elif self.variable.parts is None and _is_plain(value):
                field = self.segment.constant(value)  # Whoever made it put in all that varies.
            else:
                subject = f"{type_name(self.real)}.{descriptor.__name__}"
                raise Break(Reason.UNMODELLED, subject)
            self.fields[descriptor] = field
        return self.fields[descriptor]

    def set(self, descriptor: Any, item: Variable) -> None:
        operand = self.segment.constant(descriptor)
        if item.value is MISSING:
            descriptor.__delete__(self.real)
            self.log(descriptor, "{1}.__delete__({0})", operand)
        else:
            descriptor.__set__(self.real, item.value)
            self.log(descriptor, "{1}.__set__({0}, {2})", operand, item)
        self.fields[descriptor] = item


class ExceptionVariable(FieldRecord):
    """A real exception. Its arguments, cause, context and traceback are its fields."""


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in SCALARS


def clash(first: Record, second: Record) -> bool:
    """Whether the recording would have gone differently had the two been one object."""
    return overlap(first.written, second.read | second.written) or overlap(
        second.written, first.read
    )


def overlap(written: Set[Hashable], read: Set[Hashable]) -> bool:
    if not (written and read):
        return False
    return EVERYTHING in written or EVERYTHING in read or not written.isdisjoint(read)
