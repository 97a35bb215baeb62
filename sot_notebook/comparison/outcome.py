"""Gathers what a comparison finds, and makes its record."""

import math
from dataclasses import dataclass, field, replace

from sot_notebook.support.words import counted
from sot_notebook.trace.comparison import ComparedRun, ComparisonRecord, Difference, PairedTensor
from sot_notebook.trace.fingerprint import FingerprintRecord

MAX_PAIRS = 2000


@dataclass(slots=True)
class Outcome:
    """The pairs, notes and verdict that a comparison has gathered so far."""

    first: Difference | None = None
    message: str = ""
    """The verdict, if there is no `first`."""
    is_undecided: bool = False
    notes: list[str] = field(default_factory=list)
    largest: float = 0.0
    """The largest distance between two forward tensors that agree."""
    _pairs: list[PairedTensor] = field(default_factory=list)
    _parts_at: int | None = None

    @property
    def pair_count(self) -> int:
        return len(self._pairs)

    def add(self, pair: PairedTensor, first: Difference | None = None) -> None:
        """Add the next pair. `first` is given with the one at which the runs part."""
        if first is not None:
            self.first, self._parts_at = first, len(self._pairs)
            pair = replace(
                pair, layer=first.layer, origin=first.origin, other_origin=first.other_origin
            )
        if pair.phase == "forward" and not pair.differs:
            self.largest = max(self.largest, pair.difference or 0.0)
        self._pairs.append(pair)

    def record(
        self, runs: tuple[FingerprintRecord, FingerprintRecord], names: tuple[str, str]
    ) -> ComparisonRecord:
        kept = self._thinned()
        described = [_described(run) for run in runs]
        first, second = (
            ComparedRun(name, environment, run.source)
            for name, environment, run in zip(names, described, runs, strict=True)
        )
        has_gaps = any(run.has_gaps for run in runs)
        message = self.first.message if self.first else self.message
        if has_gaps and not (self.first or self.is_undecided):
            message = "No difference was found in what was kept, but part of a run was not."
        return ComparisonRecord(
            runs[0].producer,
            " against ".join(dict.fromkeys(described)),
            "part" if self.first else "undecided" if self.is_undecided or has_gaps else "agree",
            message,
            (first, second),
            self.first,
            tuple(self._pairs[index] for index in kept),
            None if self._parts_at is None else kept.index(self._parts_at),
            len(self._pairs),
            notes=(*self.notes, *_notes_on_runs(runs, names)),
        )

    def _thinned(self) -> list[int]:
        """The indices of the pairs to keep: each stretch's largest, and those near the first."""
        count, pairs = len(self._pairs), self._pairs
        width = max(math.ceil(count / MAX_PAIRS), 1)
        stretches = (range(start, min(start + width, count)) for start in range(0, count, width))
        kept = {
            max(each, key=lambda it: (pairs[it].differs, pairs[it].difference or 0))
            for each in stretches
        }
        if (at := self._parts_at) is not None:
            kept.update(range(max(at - 20, 0), min(at + 20, count)))
        return sorted(kept)


def _described(run: FingerprintRecord) -> str:
    """The framework and its version."""
    return (
        run.environment.partition(",")[0]
        if run.environment.startswith(run.producer)
        else run.producer
    )


def _notes_on_runs(
    runs: tuple[FingerprintRecord, FingerprintRecord], names: tuple[str, str]
) -> list[str]:
    notes = []
    if runs[0].step_count != runs[1].step_count:
        notes.append(
            f"{names[0]} has {counted(runs[0].step_count, 'backward pass', 'backward passes')} and "
            f"{names[1]} has {runs[1].step_count:,}. Only what both have was compared."
        )
        if runs[0].log:
            notes.append("Paddle appends to a log, so the longer may start with an earlier run.")
    for name, run in zip(names, runs, strict=True):
        notes += [f"{name} ended with {run.error}."] if run.error else []
        notes += (f"{name}: {note}" for note in run.notes)
    return notes
