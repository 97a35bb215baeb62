"""One of the two runs that are being compared, indexed as a graph."""

from collections import defaultdict
from collections.abc import Iterable

from sot_notebook.comparison.distances import DecodedSummary
from sot_notebook.comparison.precisions import unit
from sot_notebook.diagnosis.ops import OpTable, Role
from sot_notebook.support.graphs import breadth_first
from sot_notebook.trace.fingerprint import Entry, FingerprintRecord

_OPS = OpTable("", {})
_MOVES = frozenset({
    "getitem", "slice", "strided_slice", "split", "split_with_num", "chunk", "unbind", "unstack",
    "select", "narrow", "concat", "stack", "contiguous", "clone", "cast", "detach", "assign",
    "repeat", "tile", "expand_as", "view_as", "type_as", "mt", "t",
})  # fmt: skip
SOURCES = ("data", "parameter", "input")


class Run:
    """A fingerprint's entries by index, with what uses each and its partner in the other run."""

    def __init__(self, record: FingerprintRecord) -> None:
        self.record = record
        self.entries = entries = record.entries
        self.figures = [DecodedSummary(entry.summary) for entry in entries]
        self.precisions = [self._lowest_precision(entry) for entry in entries]
        """For each entry, the coarsest dtype among its own, its op's and its inputs'."""
        self.partner: dict[int, int] = {}
        self.consumers: defaultdict[int, list[int]] = defaultdict(list)
        self.forward: defaultdict[int, list[int]] = defaultdict(list)
        """By step, its forward entries."""
        self.gradients: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """By step and then by subject, its gradient after any hooks."""
        self.updates: defaultdict[int, dict[int, int]] = defaultdict(dict)
        """By step and then by parameter, its last new value."""
        self.losses: defaultdict[int, list[int]] = defaultdict(list)
        self.in_model: set[int] = set()
        """The entries that were computed in a layer or from a parameter, however indirectly."""
        self.from_values: set[int] = set()
        """The entries that owe something to weights or to data that is made of floats. The others
        are constants, such as masks."""
        for index in range(len(entries)):
            self._index(index)
        self.feeds_loss = self.ancestors(it for each in self.losses.values() for it in each)
        self.full_steps = {entry.step for entry in entries if entry.kind == "result"}

    def sources(self, index: int) -> tuple[int, ...]:
        """The entries that a forward entry was computed from."""
        entry = self.entries[index]
        return entry.inputs if entry.kind == "result" else ()

    def ancestors(self, starts: Iterable[int]) -> set[int]:
        """These entries, and all that went into them."""
        return set(breadth_first(starts, self.sources))

    def gradients_before_hooks(self, gradient: int | None) -> DecodedSummary | None:
        return (
            None
            if gradient is None
            else self.figures[(*self.entries[gradient].inputs, gradient)[0]]
        )

    def roles(self, index: int) -> frozenset[Role]:
        return _OPS.kind(self.entries[index].op).roles

    def only_moves(self, index: int) -> bool:
        """Whether an entry's op only copies, converts or rearranges elements."""
        return self.entries[index].op in _MOVES or "view" in self.roles(index)

    def _lowest_precision(self, entry: Entry) -> str:
        read = entry.inputs if entry.kind == "result" else ()
        dtypes = [entry.summary.dtype, *[self.entries[it].summary.dtype for it in read]]
        return max([*dtypes, entry.computed_in] if entry.computed_in else dtypes, key=unit)

    def _index(self, index: int) -> None:
        entry = self.entries[index]
        if entry.phase == "forward":
            self.forward[entry.step].append(index)
            for source in dict.fromkeys(entry.inputs):
                self.consumers[source].append(index)
        elif entry.subject is not None:
            table = self.gradients if entry.kind == "gradient" else self.updates
            table[entry.step][entry.subject] = index
        if entry.is_loss:
            self.losses[entry.step].append(index)
        is_weight = entry.kind in ("parameter", "update")
        if is_weight or entry.layer or not self.in_model.isdisjoint(entry.inputs):
            self.in_model.add(index)
        is_given = entry.kind != "result" or "rand" in entry.op or entry.op == "gaussian"
        if (is_given and "float" in entry.summary.dtype) or self.from_values & {*entry.inputs}:
            self.from_values.add(index)


def link(first: Run, second: Run, a: int, b: int) -> None:
    """Make two entries partners, in place of any that they had."""
    unlink(first, second, a)
    unlink(second, first, b)
    first.partner[a], second.partner[b] = b, a


def unlink(run: Run, other: Run, index: int) -> None:
    if (partner := run.partner.pop(index, None)) is not None:
        del other.partner[partner]
