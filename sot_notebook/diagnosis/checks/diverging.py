"""The `diverging` warning: the loss or the gradient norm jumps or grows by orders of magnitude."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict
from sot_notebook.diagnosis.events import GraphNode
from sot_notebook.diagnosis.training.check import TrainingCheck
from sot_notebook.diagnosis.training.records import ENOUGH_STEPS
from sot_notebook.diagnosis.training.updates import relative_size
from sot_notebook.support.frames import RawStack, stack_key

_LOSS_GROWTH = 100
"""Two orders of magnitude over the worst of the first losses, which no batch's noise gives."""
_NORM_JUMP, _NORM_GROWTH = 1e3, 1e4
"""A norm is noisier. It must jump over all earlier ones, or grow while the loss does not fall."""
_UNSETTLED = 10
_FIRST_PASSES = 2 * ENOUGH_STEPS
_LARGE_UPDATE = 0.5
"""A step that moves the weights by half their own size cannot be ordinary noise."""
_MOST_SERIES = 64


@dataclass(slots=True)
class _Series:
    """The passes from one `backward()` call through one model."""

    first_loss: float
    loss_level: float
    norm_level: float
    """The largest of the first figures, leaving out those that were already on the way up."""
    calm_norms: Mapping[GraphNode, float]
    largest_norm: float = 0.0
    last_loss: float = 0.0
    last_rate: float | None = None
    count: int = 0
    rises: int = 0
    was_negative: bool = False
    unsettled: tuple[int, GraphNode] | None = None
    """Since which pass the figures have been well above their level, and what grew most then."""


class _Excess(NamedTuple):
    """The figure that is out of bounds, what it was, and what it is."""

    figure: str
    before: float
    value: float


class _Onset(NamedTuple):
    number: int
    excess: _Excess
    since: int
    parameter: GraphNode
    stack: RawStack
    rate: float | None
    is_from_batch: bool
    """Whether it came in one pass, after a calm run at the same rate."""
    nodes: frozenset[GraphNode]
    series: _Series


class Divergence(TrainingCheck):
    """Compares each pass with the start of the run, so that a loss may fall far and come back."""

    kind = "diverging"

    def start(self) -> None:
        self._series: dict[object, _Series] = {}
        self._onset: _Onset | None = None
        self._latest: tuple[object, _Series] | None = None
        self._peak = 0.0
        self._earlier: deque[Verdict] = deque(maxlen=_MOST_SERIES)

    def optimizer_made(self, event: events.OptimizerMade) -> None:
        self.forget()

    def forget(self) -> None:
        """Keep the verdict so far, and look for another in the training that comes next."""
        if (onset := self._onset) is not None:
            self._earlier.append(self._verdict(onset))
            self._onset, self._latest, self._peak = None, None, 0.0
            self._series.clear()

    def pass_measured(self, event: events.PassMeasured) -> None:
        norms, loss = event.gradient_norms, event.loss or 0.0
        norm = math.hypot(*norms.values())
        if not (norms and math.isfinite(loss) and math.isfinite(norm)):
            return
        if not (reached := self.history.reached):
            return
        source = event.stack, reached[0]
        if self._latest is None or self._latest[0] != source:
            self._latest = source, self._series_of(event, loss, norm)
        series = self._latest[1]
        if self._onset is None:
            self._follow(series, event, loss, norm)
        if self._onset is not None and self._onset.series is series:
            self._peak = max(self._peak, loss if self._onset.excess.figure == "loss" else norm)

    def verdicts(self) -> Iterator[Verdict]:
        yield from self._earlier
        if self._onset is not None:
            yield self._verdict(self._onset)

    def _verdict(self, onset: _Onset) -> Verdict:
        figure, before, value = onset.excess
        rate = "" if onset.rate is None else f", at a learning rate of {onset.rate:.3g}"
        is_jump = onset.since == onset.number
        course = "jumped from" if is_jump else f"grew from step {onset.since:,} on: from"
        peak = f" It reached {self._peak:.3g}." if self._peak > 2 * value else ""
        layer = self.names.layer_of(onset.parameter)
        if onset.is_from_batch:
            cause = f" The steps before were calm, so suspect the batch of step {onset.number:,}."
            hint = "Look for an outlier in that batch. Clipping the gradients limits the harm."
        else:
            cause, hint = "", "Lower the learning rate, warm it up, or clip the gradients."
        return self.warning(
            f"The {figure} {course} {before:.3g} to {value:.3g} in step "
            f"{onset.number:,}{rate}.{peak} The gradient of {layer} blew up first.{cause}",
            onset.stack,
            hint,
            layer=layer,
            pass_number=onset.number,
            about=onset.nodes,
        )

    def _series_of(self, event: events.PassMeasured, loss: float, norm: float) -> _Series:
        # A leaf that is new in each pass, such as an input, may be at either end.
        reached = self.history.reached
        model = next((it for it in reached if it.optimizer), reached[0])
        if (key := (stack_key(event.stack[:4]), model)) not in self._series:
            if len(self._series) >= _MOST_SERIES:
                del self._series[next(iter(self._series))]
            self._series[key] = _Series(loss, loss, norm, event.gradient_norms)
        return self._series[key]

    def _follow(
        self, series: _Series, event: events.PassMeasured, loss: float, norm: float
    ) -> None:
        series.count += 1
        series.was_negative |= loss <= 0
        series.rises = series.rises + 1 if loss > series.last_loss and series.count > 1 else 0
        latest = self.history.latest
        rate = latest.rate if latest else None
        is_driven = series.count <= _FIRST_PASSES and (series.rises > 1 or self._moved_far())
        is_high = norm > _UNSETTLED * series.norm_level or loss > _UNSETTLED * abs(
            series.loss_level
        )
        if not is_high:
            series.unsettled, series.calm_norms = None, event.gradient_norms
        elif series.unsettled is None:
            series.unsettled = event.number, _grew_most(series.calm_norms, event.gradient_norms)
        # The first losses may be small by chance, so a rise among them needs more to show for it.
        is_sure = series.count > ENOUGH_STEPS or series.rises > 2 or (is_high and self._moved_far())
        if series.unsettled and is_sure and (excess := _excess(series, loss, norm)):
            self._begin(series, event, excess, *series.unsettled)
        elif series.count <= _FIRST_PASSES and not is_driven:
            series.loss_level = max(series.loss_level, loss)
            series.norm_level = max(series.norm_level, norm)
        series.largest_norm = max(series.largest_norm, norm)
        series.last_loss, series.last_rate = loss, rate

    def _begin(
        self,
        series: _Series,
        event: events.PassMeasured,
        excess: _Excess,
        since: int,
        parameter: GraphNode,
    ) -> None:
        latest, reached = self.history.latest, self.history.reached
        if not (latest or any(it.movement.has_changed for it in reached)):
            return  # Nothing is being trained.
        stack, rate = (latest.stack, latest.rate) if latest else (event.stack, None)
        is_steady = not (rate and series.last_rate) or rate <= 2 * series.last_rate
        if series.last_loss > 2 * series.loss_level > 0:
            since = min(since, event.number - max(series.rises - 1, 1))
        is_sudden = since == event.number and series.count > ENOUGH_STEPS
        is_from_batch = is_sudden and is_steady and not self._moved_far()
        nodes = frozenset(it.node for it in reached if it.optimizer)
        self._onset = _Onset(
            event.number, excess, since, parameter, stack, rate, is_from_batch, nodes, series
        )
        self.history.marked_pass = event.number

    def _moved_far(self) -> bool:
        return (relative_size([*self.history.updates.values()]) or 0.0) > _LARGE_UPDATE


def _excess(series: _Series, loss: float, norm: float) -> _Excess | None:
    # A loss that can be negative, such as a critic's, has no scale to be measured against.
    if not series.was_negative and loss > _LOSS_GROWTH * series.loss_level:
        return _Excess("loss", series.loss_level, loss)
    if series.count > ENOUGH_STEPS and norm > _NORM_JUMP * series.largest_norm > 0:
        return _Excess("gradient norm", series.largest_norm, norm)
    if norm > _NORM_GROWTH * series.norm_level > 0 and loss > 2 * abs(series.first_loss):
        return _Excess("gradient norm", series.norm_level, norm)
    return None


def _grew_most(calm: Mapping[GraphNode, float], now: Mapping[GraphNode, float]) -> GraphNode:
    """A gradient that is still small beside the others has not blown up, whatever its growth."""
    floor = max(now.values()) / _UNSETTLED
    large = (node for node, norm in now.items() if norm >= floor)
    return max(large, key=lambda node: now[node] / (calm.get(node) or math.inf))
