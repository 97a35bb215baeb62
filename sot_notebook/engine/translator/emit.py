"""Turns a finished segment into Python source: guards, the graph, then the commit."""

import builtins
import keyword
import math
import re
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot_notebook.engine.translator import runtime
from sot_notebook.engine.translator.segment import Kinds, Segment
from sot_notebook.engine.translator.variables import (
    Effect,
    Guard,
    Operation,
    Place,
    Stage,
    Variable,
)

_RESERVED = frozenset((*vars(builtins), *keyword.kwlist, *runtime.NAMES, "vm", "graph", "segment"))
_FRAME_NAME = re.compile(r"f\d+")
_BY_IDENTITY = re.compile(r" is (?:not )?\{(\d+)\}")
_EQUAL_COPIES = Kinds(int, float, str, tuple)
_NEVER_COLLECTED = frozenset((*sys.stdlib_module_names, "sot_notebook", "numpy", "ml_dtypes"))
_module_of = vars(type)["__module__"].__get__


@dataclass(slots=True)
class Listing:
    """The source of one cache entry, with what is needed to run and to explain it."""

    lines: list[str] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    weak: dict[str, weakref.ref[Any]] = field(default_factory=dict)
    """The user's classes and objects, which the entry must not keep alive."""
    places: dict[int, Place] = field(default_factory=dict)
    """For each line of the graph that is an op, where the user wrote it."""


class Emitter:
    """Writes one segment's guards, graph and side effects as Python source."""

    def __init__(self, segment: Segment, frame_count: int) -> None:
        self.listing = Listing()
        self._frame_count = frame_count
        self._names: dict[Variable, str] = {}
        self._same: dict[Variable, str] = {}
        self._uses: dict[str, int] = {}
        self._operations = {
            line.result: line for line in segment.lines if isinstance(line, Operation)
        }
        self._used: set[Variable] = set()
        live = self._find_live(segment)
        self.lines = [line for line in segment.lines if line in live]
        self.guards = [line for line in self.lines if isinstance(line, Guard)]
        for variable in self._operations:
            self.name(variable)  # First, so that these keep the names that the stepper shows.

    def _find_live(self, segment: Segment) -> set[Any]:
        """What must be replayed: not objects that die in the segment, nor writes to them."""
        pending: list[Any] = [*segment.required, *self._operations]
        waiting: dict[Variable, list[Effect]] = {}
        for line in segment.lines:
            if isinstance(line, Guard) and line.needed:
                pending.append(line)
            elif isinstance(line, Effect):
                if not line.targets or not all(target.fresh for target in line.targets):
                    pending.append(line)
                for target in line.targets:
                    waiting.setdefault(target, []).append(line)
        live = set()
        while pending:
            line = pending.pop()
            if line not in live:
                live.add(line)
                self._used.update(line.operands)
                pending += line.operands
                pending += waiting.get(line, ())
        return live

    # Names and expressions

    def name(self, variable: Variable) -> str:
        """The expression that stands for a variable in the generated code."""
        if variable.inline:
            return self.render(variable.template, variable.operands)
        if variable not in self._names:
            is_constant = variable.stage is Stage.CONSTANT
            self._names[variable] = (
                self._constant(variable) if is_constant else self._unique(variable)
            )
        return self._names[variable]

    def render(self, template: str, operands: Sequence[Variable]) -> str:
        names = [self.name(operand) for operand in operands]
        for index in map(int, _BY_IDENTITY.findall(template)):
            operand = operands[index]
            if operand.stage is Stage.CONSTANT and type(operand.value) in _EQUAL_COPIES:
                # A literal would be an equal object, not the same one.
                names[index] = self._same.setdefault(operand, f"_same__{len(self._same)}")
                self.listing.constants[names[index]] = operand.value
        if template.startswith("{0} **") and names[0].startswith("-"):
            names[0] = f"({names[0]})"
        return template.format(*names)

    def reads(self, operands: Iterable[Variable]) -> Iterator[Variable]:
        """The variables that an expression names, looking through those written inline."""
        for operand in operands:
            if operand.inline:
                yield from self.reads(operand.operands)
            else:
                yield operand

    def _unique(self, variable: Variable) -> str:
        label = variable.label or f"new {type(variable.value).__name__}"
        stem = "_".join(re.findall("[A-Za-z0-9]+", label))[:40] or "value"
        if stem[0].isdigit() or stem in _RESERVED or _FRAME_NAME.fullmatch(stem):
            stem = f"_{stem}"
        self._uses[stem] = count = self._uses.get(stem, 0) + 1
        return stem if count == 1 else f"{stem}__{count}"

    def _constant(self, variable: Variable) -> str:
        value = variable.value
        if _has_literal(value):
            return repr(value)
        if variable.label in _RESERVED and value is runtime.NAMES.get(
            variable.label, vars(builtins).get(variable.label)
        ):
            return variable.label
        name = self._unique(variable)
        owner = value if issubclass(type(value), type) else type(value)
        if (
            str(_module_of(owner)).partition(".")[0] not in _NEVER_COLLECTED
            and type(value).__weakrefoffset__
        ):
            self.listing.weak[name] = weakref.ref(value)
        else:
            self.listing.constants[name] = value
        return name

    # The source

    def emit(self) -> Listing:
        early = [line for line in self.lines if _stage(line) is Stage.INPUT]
        compute = [line for line in self.lines if _stage(line) is Stage.COMPUTE]
        commit = [line for line in self.lines if _stage(line) is Stage.COMMIT]
        checks = [self._statement(line) for line in early]
        stores = [text for line in commit if (text := self._statement(line))]
        call = self._emit_graph(compute, commit) if compute else []

        frames = "".join(f"f{index}, " for index in range(self._frame_count))
        body = [f"{frames}= vm.frames"]
        for name in self.listing.weak:
            body += f"{name} = _weak[{name!r}]()", f"if {name} is None: return False"
        if checks:
            body += "# Guard", "try:", *(f"    {check}" for check in checks)
            body += "except Exception:", "    return False"
        body += *call, "# Commit", *stores, "return True"
        self.listing.lines += "def segment(vm):", *(f"    {line}" for line in body)
        return self.listing

    def _emit_graph(self, compute: list[Any], commit: list[Any]) -> list[str]:
        """Write the graph's function, and return the lines that call it."""
        statements = [self._statement(line) for line in compute]
        last_use = {
            each: index for index, line in enumerate(compute) for each in self.reads(line.operands)
        }
        inputs = [
            self.name(each)
            for each in last_use
            if each.stage is Stage.INPUT or self.name(each) in self.listing.weak
        ]
        committed = (each for line in commit for each in self.reads(line.operands))
        outputs = dict.fromkeys(each for each in committed if each.stage is Stage.COMPUTE)
        results = "".join(f"{self.name(each)}, " for each in outputs).rstrip()

        lines = self.listing.lines
        lines.append(f"def graph({', '.join(inputs)}):")
        for index, (line, statement) in enumerate(zip(compute, statements, strict=True)):
            lines.append(f"    {statement}")
            if line in self._operations:
                self.listing.places[len(lines)] = self._operations[line].place
            for each in dict.fromkeys(self.reads(line.operands)):
                large = each in self._operations and self._operations[each].large
                if large and last_use[each] == index and each not in outputs:
                    lines.append(f"    del {self.name(each)}")
        lines += f"    return ({results})", "", ""
        call = f"undoably({', '.join(['graph', *inputs])})"
        return ["# Compute", f"{results} = {call}" if results else call]

    def _statement(self, line: Any) -> str:
        if isinstance(line, Guard):
            test = f"if not ({self.render(line.test, line.operands)}):"
            if line.stage is Stage.INPUT:
                return f"{test} return False"
            probe = self.render(line.probe, line.operands)
            return f"{test} raise Mismatch({self.guards.index(line)}, {probe})"
        text = self.render(line.template, line.operands)
        if isinstance(line, Effect):
            return "" if text.isidentifier() else text  # It only kept a statement alive.
        return f"{self.name(line)} = {text}" if line in self._used else text


def _stage(line: Any) -> Stage:
    return Stage.COMMIT if isinstance(line, Effect) else Stage(line.stage)


def _has_literal(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return len(value) <= 8 and all(map(_has_literal, value))
    if kind is float:
        return math.isfinite(value)
    if kind is int:
        return bool(value.bit_length() <= 64)
    return value is None or value is ... or kind is bool or (kind is str and len(value) <= 80)
