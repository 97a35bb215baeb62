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
        self._scale_of_pass: WeakIdentityMap[float] = WeakIdentityMap()
        self._scale = 1.0
        """What a loss scaler has multiplied the next pass's loss by."""

    def loss_scaled(self, event: events.LossScaled) -> None:
        scaled, loss = self._number(event.scaled), self._number(event.loss)
        if scaled and loss and math.isfinite(scaled / loss):
            self._scale = scaled / loss

    def backward_started(self, event: events.BackwardStarted) -> None:
        backward, scale, self._scale = event.backward, self._scale, 1.0
        loss = self._number(event.roots[0]) if len(event.roots) == 1 else None
        self._of_pass[backward] = _Entry(backward.number, loss and loss / scale, None)
        self._scale_of_pass[backward] = scale

    def backward_finished(self, event: events.BackwardFinished) -> None:
        backward = event.backward
        if (entry := self._of_pass.get(backward)) is None:
            return
        figures = [it for node, it in backward.gradients.items() if node.parameter and it]
        if figures and backward.failure is None:
            norm = math.hypot(*map(_norm, figures)) / (self._scale_of_pass.get(backward) or 1.0)
            entry = self._of_pass[backward] = entry._replace(gradient_norm=norm)
        self._entries.append(entry)
        if len(self._entries) > MOST_ENTRIES:
            self._entries = _thinned(self._entries)

    def timeline(self, named: Iterable[events.PassRecord]) -> Timeline:
        """The run so far. The passes that verdicts have `named` are in it, however thin it is."""
        kept = {entry.step: entry for entry in filter(None, map(self._of_pass.get, named))}
        is_full = len(self._entries) + len(kept) > MOST_ENTRIES
        kept |= {it.step: it for it in (_thinned(self._entries) if is_full else self._entries)}
        return Timeline(*zip(*(kept[step] for step in sorted(kept)), strict=True))

    def _number(self, tensor: events.Tensor) -> float | None:
        is_one_number = math.prod(self.reader.layout(tensor)[0]) == 1
        return float(self.reader.array(tensor).item()) if is_one_number else None


def _norm(figures: events.Figures) -> float:
    return math.nan if figures.nans else math.inf if figures.infs else figures.norm or 0.0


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
