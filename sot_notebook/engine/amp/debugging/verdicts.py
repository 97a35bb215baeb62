"""Decides from two tensors' figures whether a low-precision run has parted from its reference."""

import math
from collections.abc import Sequence
from dataclasses import replace

from sot_notebook.trace.numerics import Checked, Compared, is_gradient

FLOAT16_MAX = 65504.0
DRIFT = 0.1
"""How far an extreme may move, as a share of the reference tensor's largest magnitude."""


def judge(rows: Sequence[Compared], loss_scale: float) -> list[Compared]:
    """The rows with their verdicts. The low-precision run's gradients carry `loss_scale`."""
    references = [row.reference if row.low else None for row in rows]
    before, after = _latest(references), _latest(references[::-1])[::-1]
    judged = []
    for row, *neighbours in zip(rows, before, after, strict=True):
        verdict = ""
        if row.reference and row.low:
            verdict = _differs(row.reference, row.low, scale_of(row.low, loss_scale))
        elif row.low and nonfinite(row.low) and not any(n and nonfinite(n) for n in neighbours):
            # With NaN or Inf next to it in the reference run too, it is a mask being cast.
            verdict = f"{row.low.op} gives {_counts(row.low)} in an op that only this run has."
        judged.append(replace(row, verdict=verdict))
    return judged


def scale_of(checked: Checked, loss_scale: float) -> float:
    return loss_scale if is_gradient(checked) else 1


def nonfinite(checked: Checked) -> int:
    return checked.nans + checked.infs


def magnitude(checked: Checked) -> float:
    return max(abs(checked.maximum), abs(checked.minimum))


def _latest(items: Sequence[Checked | None]) -> list[Checked | None]:
    """For each position, the last item so far that is not None."""
    last = None
    return [last := item or last for item in items]


def _differs(reference: Checked, low: Checked, scale: float) -> str:
    size = magnitude(reference)
    scaled = f", {size * scale:.4g} with the loss scale" if scale != 1 else ""
    if nonfinite(low) > nonfinite(reference):
        if low.dtype == "fp16" and FLOAT16_MAX < size * scale < math.inf:
            return (
                f"{low.op} overflows float16: the reference run reaches {size:.4g}{scaled}, "
                f"and float16 ends at {FLOAT16_MAX:.0f}."
            )
        return f"{low.op} gives {_counts(low)} where the reference run has {_counts(reference)}."
    if nonfinite(low) < nonfinite(reference):
        return f"{low.op} gives {_counts(reference)} in the reference run, but {_counts(low)} here."
    lost, nonzero = low.zeros - reference.zeros, reference.numel - reference.zeros
    if 2 * lost > nonzero:
        return (
            f"{low.op} gives zero for {lost:,} of {nonzero:,} values that are not zero in the "
            f"reference run, where the largest is {size:.4g}{scaled}."
        )
    lowest, highest = low.minimum / scale, low.maximum / scale
    moved = max(abs(lowest - reference.minimum), abs(highest - reference.maximum))
    if moved > DRIFT * size:
        return (
            f"{low.op} spans {lowest:.4g} to {highest:.4g}, against {reference.minimum:.4g} to "
            f"{reference.maximum:.4g} in the reference run."
        )
    return ""


def _counts(checked: Checked) -> str:
    found = [f"{n:,} {kind}" for n, kind in ((checked.nans, "NaN"), (checked.infs, "Inf")) if n]
    return " and ".join(found) or "no NaN or Inf"
