"""Records the loss and the gradient norm of each backward pass, in bounded memory."""

import math
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.backward import Timeline

MOST_ENTRIES = 2_000
_STRETCHES = 400
"""Thinning keeps up to three entries of each, which leaves room for many more."""


class _Entry(NamedTuple):
    """One backward pass."""

    step: int
    loss: float | None
    gradient_norm: float | None


class TimelineRecorder(Check):
    """Listens as a check does, but gives a `Timeline` and no verdict."""

    def __init__(self, reader: events.TensorReader, names: ParameterNames) -> None:
        super().__init__(reader, names)
        self._entries: list[_Entry] = []
        self._of_pass: WeakIdentityMap[_Entry] = WeakIdentityMap()

    def pass_measured(self, event: events.PassMeasured) -> None:
        norms = event.gradient_norms.values()
        entry = _Entry(event.number, event.loss, math.hypot(*norms) if norms else None)
        if event.backward is not None:
            self._of_pass[event.backward] = entry
        self._entries.append(entry)
        if len(self._entries) > MOST_ENTRIES:
            self._entries = _thinned(self._entries)

    def timeline(self, named: Iterable[events.PassRecord]) -> Timeline:
        """The run so far. The passes that verdicts have `named` are in it, however thin it is."""
        kept = {entry.step: entry for entry in filter(None, map(self._of_pass.get, named))}
        is_full = len(self._entries) + len(kept) > MOST_ENTRIES
        kept |= {it.step: it for it in (_thinned(self._entries) if is_full else self._entries)}
        return Timeline(*zip(*(kept[step] for step in sorted(kept)), strict=True))


def _thinned(entries: list[_Entry]) -> list[_Entry]:
    """The ends, and of each stretch of steps the extremes of the loss and the largest norm."""
    width = math.ceil(entries[-1].step / _STRETCHES)
    kept = {entry.step: entry for entry in (entries[0], entries[-1])}
    for _, group in groupby(entries, lambda entry: entry.step // width):
        stretch = list(group)
        for extreme in (
            max(stretch, key=lambda entry: _size(entry.loss)),
            min(stretch, key=lambda entry: _size(entry.loss)),
            max(stretch, key=lambda entry: _size(entry.gradient_norm)),
        ):
            kept[extreme.step] = extreme
    return [kept[step] for step in sorted(kept)]


def _size(figure: float | None) -> float:
    return 0.0 if figure is None else math.inf if math.isnan(figure) else figure
