"""Decides which passes of a run are worth keeping, so that a long loop takes no more memory."""

from collections.abc import Sequence

from sot_notebook.diagnosis.events import GradNode
from sot_notebook.diagnosis.origins import Origin
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.diagnosis.trails import Cut, Role, Trail, Trails, merge, pending, stack_key
from sot_notebook.diagnosis.vocabulary import enclosing

MOST_FAILURES = 8
_HOPELESS_SKIPS = 3


class History:
    """The last pass, the first non-finite one, and the first of each failure and each cut."""

    def __init__(self, detailed_passes: int) -> None:
        self.detailed_passes = detailed_passes
        self.count = 0
        self.last: PassRecord | None = None
        self.failures: dict[object, PassRecord] = {}
        self.failures_dropped = 0
        self.nonfinite: PassRecord | None = None
        self.later_nonfinite = 0
        self.skipped = 0
        """How many steps a loss scaler skipped."""
        self.first_skipped: PassRecord | None = None
        """The first pass of the latest series of skipped steps."""
        self.optimizing = False
        self.faults: list[Exception] = []
        self._streak = 0
        self._decided_at = 0
        self._window = 1
        self._trails: Trails = {}
        self._cut_passes: dict[Cut, PassRecord] = {}

    @property
    def explaining(self) -> bool:
        """After the first bad step the weights are spoiled, and all that follows is its echo."""
        return self.nonfinite is None

    @property
    def detailed(self) -> bool:
        return self.count <= self.detailed_passes

    def next_number(self) -> int:
        if self._decided_at == self.count:
            self._window = self.count + 1
        self.count += 1
        return self.count

    def add(self, record: PassRecord, partial: bool) -> None:
        """`partial`: the pass was for chosen inputs, so other parameters miss nothing."""
        self.last = record
        if record.harmed or record.loss:
            self.later_nonfinite += self.nonfinite is not None
            self.nonfinite = self.nonfinite or record
        if record.failure is not None:
            key = record.failure.phase, stack_key(record.failure.node.stack)
            if len(self.failures) < MOST_FAILURES or key in self.failures:
                self.failures.setdefault(key, record)
            else:
                self.failures_dropped += 1
        elif record.cuts and not partial:
            merge(self._trails, record.cuts)
            self._trails = pending(self._trails)
            self._cut_passes = {cut: self._cut_passes.get(cut, record) for cut in self._trails}

    def scaler_decided(self, parameters: Sequence[GradNode], skipped: bool) -> None:
        """A skipped step did no harm: take back the alarm of the passes since the last step."""
        self._decided_at = self.count
        self._streak = self._streak + 1 if skipped else 0
        self.skipped += skipped
        record = self.nonfinite
        if not skipped or record is None or record.number < self._window:
            return
        if not set(parameters).isdisjoint(record.harmed):
            self.first_skipped = record if self._streak == 1 else self.first_skipped or record
            self.nonfinite, self.later_nonfinite = None, 0

    def hopeless(self) -> PassRecord | None:
        """The start of a series of skipped steps that never ended, and that no scale can end."""
        record = self.first_skipped
        if record is None or self._streak < _HOPELESS_SKIPS:
            return None
        return record if any(map(_is_incurable, record.culprits())) else None

    def starved(self) -> list[tuple[Cut, Trail, PassRecord]]:
        """Each cut with the parameters behind it that fed a loss and learned nothing all run."""
        found = []
        for cut, trail in self._trails.items():
            # A parameter that was left out of every optimizer is not meant to learn.
            presumed = not self.optimizing and trail.role is not Role.OPTIONAL
            leaves = frozenset(
                leaf for leaf in trail.leaves if not leaf.fed and (leaf.optimized or presumed)
            )
            if leaves:
                found.append((cut, Trail(leaves, trail.role), self._cut_passes[cut]))
        return sorted(found, key=lambda item: (-item[1].role, item[0].explicit, item[0].order))


def _is_incurable(origin: Origin) -> bool:
    """Whether it would arise at any loss scale, as all does that comes before the scaling."""
    unscaled = origin.phase == "forward" and "scale" not in enclosing(origin.stack)
    return unscaled or origin.singular or origin.kind != "made"
