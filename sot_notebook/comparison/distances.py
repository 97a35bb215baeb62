"""Estimates from two summaries how far apart their tensors are."""

import math
from functools import cached_property

import numpy as np

from sot_notebook.comparison.summaries import unpacked
from sot_notebook.diagnosis.events import Array
from sot_notebook.trace.fingerprint import POOLED, TWO_SIDED, Summary, projection_counts

_SCATTER = 3
"""Evenly spread rounding makes the worst block seem up to this many times as far as the whole."""
_OUTLIER = 5
"""A block that is this many times as far as most others is not so by chance."""


class DecodedSummary:
    """A tensor's summary, with its projections decoded so that distances can be computed.

    `pooled` says that the summary is one of `StepTotals`, which stands for many tensors.
    """

    def __init__(self, summary: Summary, pooled: bool = False) -> None:
        self.summary = summary
        self.size = math.prod(summary.shape)
        self.norm = summary.norm or 0.0
        self.rms = self.norm / math.sqrt(self.size or 1)
        self.axes = [length for length in summary.shape if length != 1]
        self.blocks, each = (1, POOLED) if pooled else projection_counts(self.size)
        self._count = self.blocks * each

    def is_copy_of(self, other: "DecodedSummary") -> bool:
        """Whether two summaries are equal, as most pairs of two runs on one machine are."""
        own, theirs = self.summary, other.summary
        is_alike = own.checksum == theirs.checksum and own.projections == theirs.projections
        return is_alike and self.norm == other.norm and self.size == other.size

    @cached_property
    def projections(self) -> Array:
        return unpacked(self.summary.projections, self._count, self.norm)

    @cached_property
    def two_sided(self) -> Array | None:
        if not self.summary.two_sided:
            return None
        return unpacked(self.summary.two_sided, TWO_SIDED**2, self.norm).reshape(TWO_SIDED, -1)


def length(vector: Array) -> float:
    return math.sqrt(np.vdot(vector, vector))


def relative(gap: float, first: DecodedSummary, second: DecodedSummary) -> float:
    return gap / max(first.norm, second.norm) if gap else 0.0


def is_transposed(first: DecodedSummary, second: DecodedSummary) -> bool:
    """Whether two matrices are nearer to each other with one of them transposed."""
    left, right = first.two_sided, second.two_sided
    if left is None or right is None or first.summary.shape != second.summary.shape[::-1]:
        return False
    is_square = first.summary.shape == second.summary.shape
    return not is_square or length(left - right.T) < length(left - right) / 2


def relative_distance(first: DecodedSummary, second: DecodedSummary) -> float:
    """The distance between two tensors over the larger norm, in the layout that agrees best."""
    if first.is_copy_of(second):
        return 0.0
    if first.size != second.size or _overflows(first, second) or _overflows(second, first):
        return math.inf
    gap = length(first.projections - second.projections)
    if first.summary.two_sided and is_transposed(first, second):
        assert first.two_sided is not None and second.two_sided is not None
        gap = min(gap, length(first.two_sided - second.two_sided.T))
    elif first.axes != second.axes and sorted(first.axes) == sorted(second.axes):
        return min(relative(gap, first, second), _in_any_order(first, second))
    return relative(gap, first, second)


def distance(first: DecodedSummary, second: DecodedSummary, is_even: bool = True) -> float:
    """The relative distance, raised when the difference is all in one part of a large tensor.

    Rounding `is_even` over the rows of a result. In a gradient, a few rows may have most of it.
    """
    found = relative_distance(first, second)
    if first.blocks == 1 or not 0 < found < math.inf or not is_in_same_order(first, second, found):
        return found
    shares = np.sort(by_block(first, second))
    most = shares[len(shares) * 3 // 4]
    stands_out = is_even and len(shares) >= 16 and shares[-1] > _OUTLIER * most
    return max(found, float(shares[-1]) / (1 if stands_out else _SCATTER))


def is_in_same_order(first: DecodedSummary, second: DecodedSummary, found: float) -> bool:
    """Whether `relative_distance` gave `found` with the elements in their stored order."""
    return found >= relative(length(first.projections - second.projections), first, second)


def by_block(first: DecodedSummary, second: DecodedSummary) -> Array:
    """The distance in each block of the elements, as a share of that block's norm."""
    left, right = (each.projections.reshape(each.blocks, -1) for each in (first, second))
    gaps, sizes = np.square(left - right).sum(1), np.square(left).sum(1)
    typical = max(first.norm, second.norm) ** 2 / first.blocks
    return np.asarray(np.sqrt(gaps / np.maximum(sizes, typical)))


def are_identical(first: DecodedSummary, second: DecodedSummary) -> bool:
    """Whether two tensors have the same bits, in one layout or another."""
    if first.summary.bit_sum != second.summary.bit_sum:
        return False
    # The last bits of projections vary between machines.
    found = relative_distance(first, second)
    is_same = first.summary.checksum == second.summary.checksum
    return found < 1e-5 and (is_same or not is_in_same_order(first, second, found))


def _overflows(first: DecodedSummary, second: DecodedSummary) -> bool:
    """Whether only the first tensor has NaN or Inf, and not as another spelling of a mask.

    A mask may be -inf in one run and -1e9 in the other, and then the projections agree.
    """
    if not first.summary.nonfinite or second.summary.nonfinite:
        return False
    return relative(length(first.projections - second.projections), first, second) > 0.02


def _in_any_order(first: DecodedSummary, second: DecodedSummary) -> float:
    """A lower bound on the distance, for tensors whose axes are in another order."""
    totals = first.summary.total or 0.0, second.summary.total or 0.0
    maxima = first.summary.maximum or 0.0, second.summary.maximum or 0.0
    norm = max(first.norm, second.norm)
    if not norm:
        return 0.0
    return max(
        abs(first.norm - second.norm) / norm,
        abs(totals[0] - totals[1]) / max(norm, *map(abs, totals)),
        abs(maxima[0] - maxima[1]) / max(first.rms, second.rms, *map(abs, maxima)),
    )
