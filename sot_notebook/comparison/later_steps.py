"""Compares the steps that are not kept in full, by their totals.

Nothing shows how much rounding went into such a step, so it is held against the steps before it:
rounding grows gradually, and a fault makes a jump.
"""

import math
from collections import deque
from collections.abc import Iterator

from sot_notebook.comparison import precisions, rounding, wording
from sot_notebook.comparison.distances import (
    DecodedSummary,
    are_identical,
    length,
    relative_distance,
)
from sot_notebook.trace.comparison import Difference, PairedTensor
from sot_notebook.trace.fingerprint import Phase, StepTotals, Summary

_REMEMBERED = 20
_JUMP = 20
_UNKNOWN = 0.05
"""The allowance of a step that has none before it."""
DRIFTED = 0.02
"""Weights that are this far apart give other losses, with or without a fault."""
_NAMES: dict[Phase, str] = {
    "forward": "the loss",
    "backward": "the gradient",
    "update": "the update",
}


class LaterSteps:
    """Compares each step's loss, gradients and update, allowing for the recent differences.

    It is given every step's totals in order, whether or not that step is also kept in full.
    """

    def __init__(self, exact: bool) -> None:
        self.drift = 0.0
        """How far apart the weights are."""
        self._exact = exact
        self._weights: tuple[DecodedSummary, DecodedSummary] | None = None
        self._recent: dict[Phase, deque[tuple[float, float]]] = {
            phase: deque(maxlen=_REMEMBERED) for phase in _NAMES
        }
        """Distances, as shares and as they are."""
        self._is_identical = True

    def judge(self, first: StepTotals, second: StepTotals) -> Iterator[PairedTensor]:
        lines = first.backward_at, second.backward_at
        summaries: list[tuple[Phase, Summary | None, Summary | None]] = [
            ("forward", first.loss, second.loss),
            ("backward", first.gradients, second.gradients),
            ("update", first.weights, second.weights),
        ]
        for phase, left, right in summaries:
            if left is None or right is None or left.shape != right.shape:
                continue
            pair = DecodedSummary(left, pooled=True), DecodedSummary(right, pooled=True)
            is_identical = are_identical(*pair)
            found, size, floor = (
                self._update(pair) if phase == "update" else self._value(phase, pair)
            )
            allowance = 0.0 if self._exact else self._allowance(phase, size, floor)
            self._recent[phase].append((found, found * size))
            self._is_identical &= is_identical
            differs = not is_identical and (self._exact or found > allowance)
            other, origin = (first.updated_at, second.updated_at) if phase == "update" else lines
            name = _NAMES[phase]
            yield PairedTensor(
                phase, second.step, "", name, differs, found, allowance, origin, other, name
            )

    def _value(
        self, phase: Phase, pair: tuple[DecodedSummary, DecodedSummary]
    ) -> tuple[float, float, float]:
        """Measure a loss or a gradient: its relative distance, its norm and the least allowance."""
        unit = max(precisions.unit(it.summary.dtype) for it in pair)
        floor = rounding.own_error(max(unit, precisions.SINGLE), 1000, is_same_kernel=False)
        if not self._is_identical:
            noise = self.drift + precisions.SINGLE
            floor += (
                rounding.propagated_error(10 * noise)
                if phase == "forward"
                else 100 * math.sqrt(noise)
            )
        return relative_distance(*pair), max(it.norm for it in pair), floor

    def _update(self, pair: tuple[DecodedSummary, DecodedSummary]) -> tuple[float, float, float]:
        before, self._weights = self._weights, pair
        apart = relative_distance(*pair)
        # Weights that are laid out differently, such as one matrix for three, cannot be pooled.
        if before is not None or apart < DRIFTED:
            self.drift = apart if before is None or relative_distance(*before) < 0.5 else 0.0
        if before is None or math.isinf(apart):
            return apart, 0.0, _UNKNOWN
        changes = [
            now.projections - then.projections for then, now in zip(before, pair, strict=True)
        ]
        size = max(map(length, changes))
        if not size:
            return 0.0, 0.0, 0.0
        unit = max(precisions.SINGLE, *(precisions.unit(it.summary.dtype) for it in pair))
        gradients = self._recent["backward"][-1][0] if self._recent["backward"] else 0.0
        floor = 1e-4 + 8 * unit * pair[1].norm / size + 6 * gradients + 4 * math.sqrt(gradients)
        return length(changes[0] - changes[1]) / size, size, floor

    def _allowance(self, phase: Phase, size: float, floor: float) -> float:
        if not self._recent[phase]:
            return max(floor, _UNKNOWN)
        shares, gaps = zip(*self._recent[phase], strict=True)
        return floor + _JUMP * max(*shares, max(gaps) / size if size else 0.0)


def blame(pair: PairedTensor) -> Difference:
    """Describe a difference in a step of which only totals were kept."""
    found = pair.difference or 0.0
    how = "has NaN or Inf in one run" if math.isinf(found) else f"differs by {wording.share(found)}"
    clause = f"{pair.op} {how if found else 'differs in its last bits'}"
    why = f"Only totals were kept of this step. steps=[{pair.step}] keeps its ops."
    lines = pair.other_origin, pair.origin
    return wording.at_lines(pair.phase, pair.step, clause, "unknown", why, lines=lines)
