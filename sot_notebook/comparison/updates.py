"""Compares what one step did to each parameter."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sot_notebook.comparison import precisions, rounding, wording
from sot_notebook.comparison.distances import (
    DecodedSummary,
    are_identical,
    is_transposed,
    length,
    relative_distance,
)
from sot_notebook.comparison.runs import Run, link
from sot_notebook.comparison.summaries import FAINT
from sot_notebook.comparison.sweeps import MOST_AMBIENT, Forward, JudgedPair
from sot_notebook.diagnosis.events import Array
from sot_notebook.trace.comparison import Difference
from sot_notebook.trace.fingerprint import Entry, Phase

_FORMULA = 1e-4
"""Two versions of one optimizer differ by this much, as when 1 - 0.999 is taken in float32."""


class Updates:
    """Compares each step's parameter updates, and pairs the new values for the next step."""

    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._first, self._second = forward.first, forward.second
        self._history: dict[int, tuple[float, float]] = {}
        """By the second run's value of a parameter: the most noise in its gradients so far, and
        in the updates made from them. An optimizer's state remembers both."""
        self._gradient_differs: set[int] = set()
        self.has_parted = False
        """Whether the runs are known to part at or before the step in hand."""

    def judge(
        self, steps: tuple[int, int], gradient_noise: dict[int, float]
    ) -> Iterator[JudgedPair]:
        """Judge each parameter's update. `gradient_noise` is by the second run's old value."""
        first, second = self._first, self._second
        theirs, own = first.updates[steps[0]], second.updates[steps[1]]
        olds = {*own, *(first.partner[it] for it in theirs if it in first.partner)}
        largest = max(
            (second.figures[it].norm for new in own.values() for it in second.entries[new].inputs),
            default=0.0,
        )
        for old in sorted(it for it in olds if it in second.partner):
            a, b = theirs.get(second.partner[old], second.partner[old]), own.get(old, old)
            judged = self._judge(old, a, b, gradient_noise.get(old, 0.0), largest)
            if b != old and a != second.partner[old]:
                link(first, second, a, b)
                self._accept(judged, old)
            yield judged

    def _accept(self, judged: JudgedPair, old: int) -> None:
        """Count the difference between the new values as noise, unless a fault had a part in it."""
        first, second, forward = self._first, self._second, self._forward
        noise = relative_distance(first.figures[judged.a], second.figures[judged.b])
        if judged.differs or self.has_parted:
            noise = min(noise, forward.noise_of(second, old) + precisions.unit(judged.precision))
        forward.noise[first][judged.a] = forward.noise[second][judged.b] = noise
        forward.weight_drift = max(forward.weight_drift, min(noise, MOST_AMBIENT))

    def blame(self, judged: JudgedPair, steps: tuple[int, int]) -> Difference:
        first, second = self._first, self._second
        entries = [first.entries[judged.a], second.entries[judged.b]]
        name = wording.noun(entries[1] if entries[1].name else entries[0])
        is_updated = [
            entry.kind == "update" and entry.step == step
            for entry, step in zip(entries, steps, strict=True)
        ]
        if not all(is_updated):
            idle = is_updated.index(False)
            updates = (first, second)[idle].updates[steps[idle]].values()
            layer = entries[1].layer
            entries[idle] = (
                (first, second)[idle].entries[max(updates)]
                if updates
                else _at_backward((first, second)[idle], steps[idle], entries[idle])
            )
            entries[1] = replace(entries[1], layer=layer)
            clause = f"{name} is not updated in the {('first', 'second')[idle]} run"
            why = "It is in no optimizer there, its gradient was cleared, or the step was skipped."
            return wording.difference(
                "update", steps[1], clause, "mathematics", why, first=entries[0], second=entries[1]
            )
        if judged.b in self._gradient_differs:
            return self._at_gradient(judged, name, steps[1])
        size = (
            "by more than 100%" if judged.distance > 2 else f"by {wording.share(judged.distance)}"
        )
        given = (
            f"its gradient by {wording.share(judged.inherited)}"
            if judged.inherited
            else "its gradient is identical"
        )
        clause = f"the update of {name} differs {size} ({given})"
        if judged.distance <= judged.explained:
            why = f"Precision was lost: the update rounds away in {judged.precision}."
            return wording.difference(
                "update", steps[1], clause, "precision", why, first=entries[0], second=entries[1]
            )
        why = "The optimizers differ in their rule, learning rate, settings or state."
        return wording.difference(
            "update", steps[1], clause, "mathematics", why, first=entries[0], second=entries[1]
        )

    def _at_gradient(self, judged: JudgedPair, name: str, step: int) -> Difference:
        """Blame what changed a gradient between the backward pass and the optimizer's step."""
        runs = (self._first, judged.a), (self._second, judged.b)
        given = [run.entries[it].inputs[0] for run, it in runs]
        entries = [run.entries[it] for (run, _), it in zip(runs, given, strict=True)]
        figures = self._first.figures[given[0]], self._second.figures[given[1]]
        clause = f"the gradient that the optimizer is given for {name} {wording.differs(*figures)}"
        is_sum = any(entry.op == "accumulation" for entry in entries)
        why = "It was changed after the backward pass, by clipping or scaling."
        if is_sum:
            why = "It is a sum over several passes, which the runs do not clear or scale alike."
        first, second = (
            replace(
                entry if entry.kind == "adjusted gradient" else run.entries[it],
                layer=run.entries[it].layer,
            )
            for entry, (run, it) in zip(entries, runs, strict=True)
        )
        phase: Phase = "backward" if second.op == "accumulation" else "update"
        return wording.difference(
            phase, step, clause, "mathematics", why, first=first, second=second
        )

    def _judge(self, old: int, a: int, b: int, leaf_noise: float, largest: float) -> JudgedPair:
        first, second = self._first, self._second
        befores = first.figures[second.partner[old]], second.figures[old]
        afters = first.figures[a], second.figures[b]
        precision = max((it.summary.dtype for it in afters), key=precisions.unit)
        if self._forward.exact and are_identical(*afters):
            return JudgedPair(a, b, 0.0, 0.0, 0.0, precision)
        changes = _changes(befores, afters)
        size = max(map(length, changes))
        found = length(changes[0] - changes[1]) / size if size else 0.0
        if math.isinf(relative_distance(*afters)):
            found = math.inf
        earlier, magnified = self._history.get(old, (0.0, 0.0))
        noise = (
            self._gradient_noise(a, b, max(leaf_noise, earlier), largest)
            if b != old and a != second.partner[old]
            else leaf_noise
        )
        if self._forward.exact:
            return JudgedPair(a, b, max(found, 1e-300), 0.0, 0.0, precision)
        magnified = max(
            magnified,
            *(_magnified(run.entries[it].faint, noise) for run, it in ((first, a), (second, b))),
        )
        self._history[b] = max(noise, earlier), magnified
        # Weight decay passes on some of the difference that the weights already have.
        inherited = (
            relative_distance(*befores) if math.isfinite(relative_distance(*befores)) else 0.0
        )
        # The projections of float32 values are a few times less exact than the values.
        unit = precisions.unit(precision)
        rounded = (
            2 * (unit + 3 * min(unit, precisions.SINGLE)) * afters[1].norm / size if size else 0.0
        )
        allowance = _FORMULA + 6 * max(noise, earlier, inherited) + 4 * magnified
        limit = 0.5 if unit > precisions.SINGLE else math.inf
        return JudgedPair(
            a,
            b,
            found,
            noise,
            allowance + min(2 * rounded, limit),
            precision,
            allowance + 2 * rounded,
        )

    def _gradient_noise(self, a: int, b: int, expected: float, largest: float) -> float:
        """How far apart the optimizers' gradients are, if rounding explains that."""
        given = self._first.entries[a].inputs, self._second.entries[b].inputs
        if not all(given):
            return expected
        left, right = self._first.figures[given[0][0]], self._second.figures[given[1][0]]
        found = 0.0 if are_identical(left, right) else relative_distance(left, right)
        if self._forward.exact:
            allowed = 0.0
        else:
            unit = max(
                precisions.unit(left.summary.dtype),
                precisions.unit(right.summary.dtype),
                precisions.SINGLE,
            )
            noise = max(expected, self._forward.ambient, unit)
            # A gradient that is zero but for rounding is small beside the others.
            allowed = rounding.propagated_error(noise) + 16 * noise * largest / (
                max(left.norm, right.norm) or 1
            )
        if found > allowed:
            self._gradient_differs.add(b)
            return expected
        return found


def _changes(
    befores: tuple[DecodedSummary, DecodedSummary], afters: tuple[DecodedSummary, DecodedSummary]
) -> list[Array]:
    """The projections of each run's update. They are linear, so those of the values give them."""
    if not (is_transposed(*befores) or is_transposed(*afters)):
        return [
            after.projections - before.projections
            for before, after in zip(befores, afters, strict=True)
        ]
    left, right = (
        (0 if after.two_sided is None else after.two_sided)
        - (0 if before.two_sided is None else before.two_sided)
        for before, after in zip(befores, afters, strict=True)
    )
    return [np.asarray(left), np.asarray(right).T]


def _magnified(faint: tuple[float, ...], noise: float) -> float:
    """The error in an update whose elements are all of one size, however small their gradients."""
    if not (noise and faint):
        return 0.0
    squares, counted = 0.0, 0.0
    for limit, below in zip(FAINT, faint, strict=False):
        squares += (
            max(below - counted, 0) * min(3 * noise / limit, 1) ** 2 if limit > FAINT[0] else below
        )
        counted = below
    return math.sqrt(squares)


def _at_backward(run: Run, step: int, entry: Entry) -> Entry:
    line = next((it.backward_at for it in run.record.totals if it.step == step), None)
    return replace(entry, stack=(line,)) if line else entry
