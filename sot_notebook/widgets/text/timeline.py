"""The text form of a timeline: the steps around one that a verdict names."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from sot_notebook.trace.backward import Timeline
from sot_notebook.widgets.text.layout import table

_BEFORE, _AFTER = 3, 2


def timeline_lines(timeline: Timeline, step: int) -> Iterator[str]:
    """A table of the first entry, those around `step`, and the last."""
    at, count = bisect_left(timeline.steps, step), len(timeline.steps)
    around = range(max(at - _BEFORE, 0), min(at + _AFTER + 1, count))
    rows = [("step", "loss", "gradient norm", "learning rate", "largest gradient")]
    for index in sorted({0, *around, count - 1}) if count else ():
        curves = timeline.loss, timeline.gradient_norm, timeline.learning_rate
        loss, norm, rate = (_figure(curve, index) for curve in curves)
        number = timeline.steps[index]
        label = f"{number:,}" + " <" * (number == step)
        rows.append((label, loss, norm, rate, _largest(timeline, number)))
    yield from (line.rstrip() for line in table(rows))


def _figure(curve: Sequence[float | None], index: int) -> str:
    figure = curve[index] if index < len(curve) else None
    return "-" if figure is None else f"{figure:.3g}"


def _largest(timeline: Timeline, step: int) -> str:
    if step not in timeline.layer_steps:
        return "-"
    column = timeline.layer_steps.index(step)
    norms = ((layer.gradient_norm[column], layer.name) for layer in timeline.layers)
    finite = [(norm, name) for norm, name in norms if norm and math.isfinite(norm)]
    return max(finite)[1] if finite else "-"
