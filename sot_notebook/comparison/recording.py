"""Gathers the entries of one fingerprint, from however many frameworks, and makes its record."""

import linecache
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, replace
from types import CodeType

from sot_notebook.comparison.numerics import NumericsCollector
from sot_notebook.diagnosis.ops import OpTable
from sot_notebook.support.frames import RawStack, stack_key
from sot_notebook.trace.fingerprint import (
    Entry,
    EntryKind,
    FingerprintRecord,
    SourceLine,
    StepTotals,
    Summary,
)
from sot_notebook.trace.location import Location
from sot_notebook.trace.producer import ProducerName
from sot_notebook.trace.stacks import expand, locate, user_line

MAX_BYTES = 128 * 1024 * 1024
"""About how large a fingerprint may grow. It is half of what `load` accepts."""
_ENTRY_BYTES = 200
_EVERY_STEP_UNTIL = 10_000
_CONTEXT = 8
"""How many lines of source are kept on each side of one that ran."""


@dataclass(slots=True, eq=False)
class Site:
    """Where an op was called. There is one of these for each stack and layer."""

    stack: RawStack
    layer: str
    ops: OpTable


@dataclass(slots=True)
class Draft:
    """An `Entry` whose lines have yet to be looked up, which is slow."""

    kind: EntryKind
    step: int
    op: str
    summary: Summary
    site: Site
    inputs: tuple[int, ...] = ()
    subject: int | None = None
    output: int = 0
    is_loss: bool = False
    is_custom: bool = False
    computed_in: str = ""
    faint: tuple[float, ...] = ()

    def entry(self, stack: tuple[Location, ...], name: str) -> Entry:
        start = self.kind, self.step, self.op, self.summary, stack, self.site.layer, name
        flags = self.output, self.is_loss, self.is_custom, self.computed_in
        return Entry(*start, self.inputs, self.subject, *flags, self.faint)


class Recording:
    """One fingerprint in the making. `steps` holds the numbers of those to keep in full."""

    def __init__(self, steps: Container[int]) -> None:
        self.entries: list[Draft] = []
        self.totals: dict[int, StepTotals] = {}
        self.passes = 0
        """How many backward passes have started."""
        self.just_summarised: dict[int, Summary] = {}
        """By id, tensors of the event in hand that the totals need not summarise again."""
        self.numerics = NumericsCollector()
        self.activity: Counter[ProducerName] = Counter()
        """How much each framework has reported."""
        self.notes: dict[tuple[ProducerName, str], None] = {}
        self.has_gaps = False
        self.namers: list[Callable[[], Iterable[tuple[int, str]]]] = []
        """Each gives entries with their parameters' names, which are looked up at the end."""
        self._steps = steps
        self._bytes = 0
        self._full_at: int | None = None
        self._sites: dict[tuple[object, ...], Site] = {}
        self._lines: dict[tuple[int, int], tuple[Location, CodeType]] = {}
        """Each holds its code, so that the id in its key stays that code's."""

    def keeps_in_full(self, step: int) -> bool:
        if step in self._steps and self._bytes > MAX_BYTES and self._full_at is None:
            self._full_at = step
        return step in self._steps and self._full_at is None

    def keeps_totals(self, step: int) -> bool:
        stride = 1
        while step > stride * _EVERY_STEP_UNTIL:
            stride *= 10
        return step % stride == 0

    def site(self, stack: RawStack, layer: str, ops: OpTable) -> Site:
        key = layer, stack_key(stack)
        return self._sites.get(key) or self._sites.setdefault(key, Site(stack, layer, ops))

    def add(self, entry: Draft) -> int:
        """Keep an entry, and give its index."""
        self.entries.append(entry)
        self._bytes += _ENTRY_BYTES + len(entry.summary.projections) + len(entry.summary.two_sided)
        return len(self.entries) - 1

    def user_line(self, stack: RawStack, ops: OpTable) -> Location | None:
        return user_line(self._resolve(stack, ops))

    def busiest(self, otherwise: ProducerName) -> ProducerName:
        return max(self.activity, key=self.activity.__getitem__, default=otherwise)

    def finish(self, blank: FingerprintRecord) -> FingerprintRecord:
        stacks = {site: self._resolve(site.stack, site.ops) for site in self._sites.values()}
        names = {index: name for namer in self.namers for index, name in namer()}
        entries = tuple(
            draft.entry(stacks[draft.site], names.get(index, ""))
            for index, draft in enumerate(self.entries)
        )
        totals = tuple(self.totals.values())
        lines = {line for stack in stacks.values() for line in _innermost(stack)}
        lines |= {line for each in totals for line in (each.backward_at, each.updated_at) if line}
        # A framework that is merely imported is of no concern.
        notes = [note for name, note in self.notes if name in self.activity or not self.activity]
        if self._full_at is not None:
            notes.append(
                f"The fingerprint reached its limit of {MAX_BYTES >> 20} MB in step "
                f"{self._full_at:,}, and keeps only totals from there on."
            )
        return replace(
            blank,
            entries=entries,
            totals=totals,
            step_count=self.passes,
            source=tuple(source_around(lines)),
            numerics=self.numerics.finish(blank, entries),
            has_gaps=self.has_gaps or self._full_at is not None,
            notes=tuple(notes),
        )

    def _resolve(self, stack: RawStack, ops: OpTable) -> tuple[Location, ...]:
        lines: list[Location] = []
        for code, offset in expand(stack):
            if not ops.owns(code.co_filename):
                if (id(code), offset) not in self._lines:
                    self._lines[id(code), offset] = locate(code, offset), code
                line = self._lines[id(code), offset][0]
                if not (line.library and lines):
                    lines.append(line)
        return tuple(reversed(lines))


def _innermost(stack: tuple[Location, ...]) -> list[Location]:
    """The user's lines that a verdict may name: the op's own, and the call of its layer."""
    return [line for line in stack if not line.library][-2:]


def source_around(lines: Iterable[Location]) -> Iterator[SourceLine]:
    wanted = {
        (line.label, line.filename, lineno)
        for line in lines
        for lineno in range(line.lineno - _CONTEXT, line.lineno + _CONTEXT + 1)
    }
    for label, filename, lineno in sorted(wanted):
        if text := linecache.getline(filename, lineno):
            yield SourceLine(label, lineno, text.rstrip())
