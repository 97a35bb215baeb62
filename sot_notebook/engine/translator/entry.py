"""A cache entry: the compiled segment, and what is needed to say why it does not match."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.plans.plan import Journal
from sot_notebook.engine.plans.planner import Planner
from sot_notebook.engine.translator import runtime
from sot_notebook.engine.translator.describe import describe
from sot_notebook.engine.translator.emit import Emitter, Listing
from sot_notebook.engine.translator.reasons import Reason
from sot_notebook.engine.translator.segment import Segment, guard_text, render_label
from sot_notebook.engine.translator.variables import (
    Effect,
    Guard,
    Operation,
    Place,
    Stage,
    Variable,
)
from sot_notebook.trace.differences import differing_parts
from sot_notebook.trace.stacks import stands_for

_FILENAME = "<sot_notebook segment>"
_COLLECTED = object()
_AUTOGRAD_READS = "{0}.grad", "{0}.is_leaf", "{0}.inplace_version"
"""What a graph can read of a tensor that a plan's guards do not cover."""

FEWEST_PLANNED = 4
"""With fewer ops on small tensors, a plan's guards and bookkeeping cost what it saves."""


@dataclass(frozen=True, slots=True)
class Check:
    """A guard, without the values that it was made from."""

    text: str
    subject: str
    expected: str
    place: Place
    kind: str
    recorded: Any


class Failure(NamedTuple):
    guard: int
    expected: str
    actual: str
    changed: tuple[str, ...]
    """The labels of the scalars and dimensions that differ only in value."""


@dataclass(slots=True)
class Miss:
    failures: list[Failure] = field(default_factory=list)
    not_reached: list[int] = field(default_factory=list)


class _Line(NamedTuple):
    """A line of the guard stage: an assignment to `name`, or the guard numbered `check`."""

    expression: str
    reads: frozenset[str]
    name: str = ""
    check: int | None = None
    probe: str = ""


class Op(NamedTuple):
    name: str
    inputs: tuple[str, ...]
    output: str
    summary: str
    place: Place


@dataclass(frozen=True, slots=True)
class Ending:
    """What follows a segment."""

    real: bool = False
    """Whether the next action is one that the recorder declined."""
    reason: Reason | None = None
    subject: str = ""
    idle_turns: int = 0
    """The turns of loops that it made after its last op."""
    finishes: bool = False
    turns: int = 0
    """All the turns of the user's loops that it made."""


class Entry:
    """One cache entry: a compiled segment with its guards.

    Never changed once made, so threads can share it.
    """

    def __init__(self, segment: Segment, start: Place, frame_count: int, ending: Ending) -> None:
        emitter = Emitter(segment, frame_count)
        self._listing = listing = emitter.emit()
        self.start = start
        self.ending = ending
        self.checks = tuple(map(_check, emitter.guards))
        self.ops = tuple(
            _op(line, emitter)
            for line in segment.lines
            if isinstance(line, Operation) and line.summary is not None
        )
        writes = any(isinstance(line, Effect) and line.targets for line in emitter.lines)
        self.is_whole = ending.finishes and not writes
        """Whether it runs to the end, and its commit only hands over the result."""
        self.is_cell = any(program.is_module for program, _ in start)
        self.source = "\n".join(listing.lines) + "\n"
        self.is_large = any(isinstance(line, Operation) and line.large for line in segment.lines)
        self.unplanned = self._why_unplanned(emitter)
        """Why its graph always runs op by op. Empty if it may be lowered to a plan."""
        self.journal = Journal()
        self.run = _compile(self.source, listing, None if self.unplanned else self.journal)
        """Replays the segment. False if a guard fails; raises Abandoned if the graph does."""
        self._lines = tuple(_guard_stage(emitter))

    def _why_unplanned(self, emitter: Emitter) -> str:
        if self.is_cell:
            return "it is a cell's own statement"
        if len(self.ops) < (2 if self.is_large else FEWEST_PLANNED):
            return "it is too small to gain from a plan"
        computed = (line for line in emitter.lines if isinstance(line, Variable))
        if any(line.template in _AUTOGRAD_READS for line in computed):
            return "it reads a tensor's grad, is_leaf or inplace_version"
        return ""

    @property
    def is_stale(self) -> bool:
        """Whether a class or object that it was recorded for no longer exists."""
        return any(reference() is None for reference in self._listing.weak.values())

    def explain(self, vm: Machine) -> Miss:
        """Check every guard, but none that an earlier failure has made unsafe to evaluate."""
        scope = {**runtime.NAMES, **self._listing.constants}
        scope.update((f"f{index}", frame) for index, frame in enumerate(vm.frames))
        for name, reference in self._listing.weak.items():
            target = reference()
            scope[name] = _COLLECTED if target is None else target
        miss, unsafe = Miss(), set[str]()
        evaluated = set()
        for line in self._lines:
            try:
                if not unsafe.isdisjoint(line.reads):
                    raise LookupError
                value = eval(line.expression, scope)
                if line.check is None:
                    scope[line.name] = value
                    continue
                if not value:
                    miss.failures.append(self.failure(line.check, eval(line.probe, scope)))
                    unsafe.add(line.name)
                evaluated.add(line.check)
            except Exception:
                if line.check is None:
                    unsafe.add(line.name)
        miss.not_reached = [index for index in range(len(self.checks)) if index not in evaluated]
        return miss

    def failure(self, index: int, actual: Any) -> Failure:
        check, changed = self.checks[index], []
        if check.kind == "scalar" and type(actual) is type(check.recorded):
            changed = [check.subject]
        elif check.kind == "shape" and len(actual) == len(check.recorded):
            pairs = enumerate(zip(check.recorded, actual, strict=True))
            changed = [f"{check.subject}[{axis}]" for axis, (old, new) in pairs if old != new]
        if actual is MISSING or actual is type(MISSING):
            return Failure(index, check.expected, "missing", ())
        parts = differing_parts(check.recorded, actual)
        expected, text = parts or (check.expected, describe(actual))
        text = f"another {text}" if text == expected else text
        return Failure(index, expected, text, tuple(changed))


def _check(guard: Guard) -> Check:
    subject = render_label(guard.probe, guard.operands)
    return Check(
        guard_text(guard), subject, guard.expected, guard.place, guard.kind, guard.recorded
    )


def _op(operation: Operation, emitter: Emitter) -> Op:
    result = operation.result
    inputs = [
        each.label if each.stage is Stage.INPUT else each.label.partition("[")[0].partition(".")[0]
        for each in emitter.reads(result.operands)
        if each.stage is not Stage.CONSTANT
    ]
    summary = operation.summary or ""
    return Op(operation.name, tuple(dict.fromkeys(inputs)), result.label, summary, operation.place)


def _guard_stage(emitter: Emitter) -> list[_Line]:
    lines, indexes = [], {guard: index for index, guard in enumerate(emitter.guards)}
    for line in emitter.lines:
        if isinstance(line, Guard | Variable) and line.stage is Stage.INPUT:
            reads = frozenset(map(emitter.name, emitter.reads(line.operands)))
            if isinstance(line, Variable):
                expression = emitter.render(line.template, line.operands)
                lines.append(_Line(expression, reads, emitter.name(line)))
            else:
                test, probe = (
                    emitter.render(each, line.operands) for each in (line.test, line.probe)
                )
                protected = emitter.name(line.operands[0]) if line.protects else ""
                lines.append(_Line(test, reads, protected, indexes[line], probe))
    return lines


def _compile(source: str, listing: Listing, journal: Journal | None) -> Callable[[Machine], bool]:
    scope = {**runtime.NAMES, **listing.constants, "_weak": listing.weak}
    exec(compile(source, _FILENAME, "exec"), scope)
    if listing.places:
        sites = {
            lineno: [(program.code, instruction.offset) for program, instruction in reversed(place)]
            for lineno, place in listing.places.items()
        }
        stands_for(scope["graph"].__code__, sites)
    if journal is not None:
        scope["graph"] = Planner(scope["graph"], journal)
    return scope["segment"]  # type: ignore[no-any-return]
