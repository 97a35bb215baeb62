"""Records the course of a run: each pass's loss, rate and gradient norms, in bounded memory."""

import math
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.events import GraphNode
from sot_notebook.diagnosis.training.check import HistoryReader
from sot_notebook.diagnosis.training.records import ParameterHistory, Update
from sot_notebook.diagnosis.training.updates import relative_size
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.backward import LayerTimeline, Timeline

MOST_ENTRIES = 2_000
_MOST_CELLS = 50_000
"""Of one table of layers against steps. More would slow every view and swell every notebook."""
_FEWEST_COLUMNS = 40
_MOST_UPDATES = 200


@dataclass(slots=True, eq=False)
class _Entry:
    """One backward pass."""

    step: int
    loss: float | None
    gradient_norm: float | None
    parameters: Sequence[GraphNode]
    norms: "array[float]"
    rate: float | None = None


class _Updates(NamedTuple):
    step: int
    parameters: Sequence[GraphNode]
    squares: events.Array
    """A row for each parameter, with the fields of its `Update`."""


class TimelineRecorder(HistoryReader):
    """Listens as a check does, but gives a `Timeline` and no verdict."""

    def start(self) -> None:
        self._entries: list[_Entry] = []
        self._of_pass: WeakIdentityMap[_Entry] = WeakIdentityMap()
        self._marked: dict[int, _Entry] = {}
        self._parameters: list[GraphNode] = []
        self._updates: list[_Updates] = []
        self._latest_updates: Mapping[ParameterHistory, Update] = {}
        self._without_rate = 0

    def pass_measured(self, event: events.PassMeasured) -> None:
        norms = event.gradient_norms
        if (parameters := [*norms]) != self._parameters:  # Passes that agree share one list.
            self._parameters = parameters
        total = math.hypot(*norms.values()) if norms else None
        entry = _Entry(
            event.number, event.loss, total, self._parameters, array("f", norms.values())
        )
        if event.backward is not None:
            self._of_pass[event.backward] = entry
        if self.history.marked_pass == event.number:
            self._marked[event.number] = entry
        self._entries.append(entry)
        self._without_rate += 1
        if len(self._entries) > MOST_ENTRIES:
            self._entries = _thinned(self._entries, MOST_ENTRIES * 3 // 5)
        self._note_updates(event.number - 1)

    def optimizer_made(self, event: events.OptimizerMade) -> None:
        if self.history.latest is not None:  # A pass that was never applied had another's rate.
            self._without_rate = 0

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        self._note_step()

    def step_repeated(self, event: events.StepRepeated) -> None:
        self._note_step()

    def parameters_updated(self, event: events.ParametersUpdated) -> None:
        self._note_updates(self.history.passes)

    def _note_step(self) -> None:
        if (optimizer := self.history.stepping) is not None and self._without_rate:
            for entry in self._entries[-self._without_rate :]:
                if entry.step > self.history.passes - self._without_rate:
                    entry.rate = optimizer.rate
            self._without_rate = 0
        if self._entries and self.history.marked_pass == self._entries[-1].step:
            self._marked[self._entries[-1].step] = self._entries[-1]

    def timeline(self, named: Iterable[events.PassRecord]) -> Timeline:
        """The run so far. The passes that verdicts name are in it, however thin it is."""
        kept = {it.step: it for it in filter(None, map(self._of_pass.get, named))} | self._marked
        entries = _at_most(self._entries, MOST_ENTRIES, kept)
        layers = self._layers(entries)
        columns = max(_MOST_CELLS // (len(set(layers.values())) or 1), _FEWEST_COLUMNS)
        shown = _at_most(entries, columns, kept)
        updates = self._updates[:: math.ceil(len(self._updates) / columns) or 1]
        norms = [_norms_by_layer(entry, layers) for entry in shown]
        sizes = [_sizes_by_layer(it, layers) for it in updates]
        return Timeline(
            tuple(entry.step for entry in entries),
            tuple(entry.loss for entry in entries),
            tuple(entry.gradient_norm for entry in entries),
            tuple(entry.rate for entry in entries),
            tuple(
                LayerTimeline(name, *(tuple(it.get(name) for it in t) for t in (norms, sizes)))
                for name in dict.fromkeys(layers.values())
            ),
            tuple(entry.step for entry in shown),
            tuple(it.step for it in updates),
        )

    def _note_updates(self, step: int) -> None:
        updates = self.history.updates
        if not updates or updates is self._latest_updates:
            return
        self._latest_updates = updates
        new = _Updates(step, [it.node for it in updates], np.array([*updates.values()]))
        if self._updates and self._updates[-1].step == step:  # Two optimizers share a pass.
            old = self._updates.pop()
            parameters = [*old.parameters, *new.parameters]
            new = _Updates(step, parameters, np.concatenate([old.squares, new.squares]))
        self._updates.append(new)
        if len(self._updates) > _MOST_UPDATES:
            width = step / (_MOST_UPDATES // 2)
            groups = groupby(self._updates, lambda it: it.step // width)
            self._updates = [max(group, key=_overall_size) for _, group in groups]

    def _layers(self, entries: Sequence[_Entry]) -> dict[GraphNode, str]:
        """The layer of each named parameter, in the order of the forward pass."""
        lists = {id(entry.parameters): entry.parameters for entry in entries}
        nodes = dict.fromkeys(node for each in lists.values() for node in reversed(each))
        return {node: self.names.layer_of(node) for node in nodes if self.names.known(node)}


def _norms_by_layer(entry: _Entry, layers: Mapping[GraphNode, str]) -> dict[str, float]:
    found: dict[str, float] = {}
    for node, norm in zip(entry.parameters, entry.norms, strict=True):
        if (layer := layers.get(node)) is not None:
            found[layer] = math.hypot(found.get(layer, 0.0), norm)
    return {layer: _rounded(norm) for layer, norm in found.items()}


def _sizes_by_layer(updates: _Updates, layers: Mapping[GraphNode, str]) -> dict[str, float]:
    found: dict[str, list[Update]] = {}
    for node, squares in zip(updates.parameters, updates.squares.tolist(), strict=True):
        if (layer := layers.get(node)) is not None:
            found.setdefault(layer, []).append(Update(*squares))
    sizes = ((layer, relative_size(each)) for layer, each in found.items())
    return {layer: _rounded(size) for layer, size in sizes if size is not None}


def _overall_size(updates: _Updates) -> float:
    return _size(relative_size([Update(*updates.squares.sum(0).tolist())]))


def _rounded(figure: float) -> float:
    return float(f"{figure:.4g}")


def _at_most(entries: list[_Entry], most: int, kept: Mapping[int, _Entry]) -> list[_Entry]:
    is_full = len({*(entry.step for entry in entries), *kept}) > most
    chosen: Collection[_Entry] = _thinned(entries, most - len(kept)) if is_full else entries
    by_step = {entry.step: entry for entry in chosen} | dict(kept)
    return [by_step[step] for step in sorted(by_step)]


def _thinned(entries: list[_Entry], most: int) -> list[_Entry]:
    """The ends, and of each stretch of steps the extremes of the loss and the largest norm."""
    width = math.ceil(entries[-1].step / max(most // 3 - 2, 1))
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
