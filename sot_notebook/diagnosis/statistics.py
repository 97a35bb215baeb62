"""A tensor in figures."""

from typing import TypeAlias

import numpy as np

from sot_notebook.diagnosis.events import Array, Layout
from sot_notebook.trace.backward import Statistics

Spread: TypeAlias = tuple[float, float, float]
"""The minimum, the maximum and the mean."""


def measure(values: Array, layout: Layout) -> Statistics:
    is_finite = np.isfinite(values)
    finite = (values.ravel() if is_finite.all() else values[is_finite]).astype(np.float64)
    nans = int(np.isnan(values).sum()) if finite.size < values.size else 0
    infs = values.size - finite.size - nans
    if not finite.size:
        return Statistics(*layout, nans, infs, None, None, None, None)
    low, high = float(finite.min()), float(finite.max())
    # Scaled, so that neither the sum nor the squares of huge or tiny elements leave the range.
    scale = max(abs(low), abs(high)) or 1.0
    with np.errstate(under="ignore"):
        finite /= scale
        mean, norm = float(finite.mean()) * scale, float(np.linalg.norm(finite)) * scale
    return Statistics(*layout, nans, infs, low, high, mean, norm if np.isfinite(norm) else None)


def spread_of(values: Array) -> Spread:
    """Taken without a copy, for a tensor whose norm is well within range."""
    flat = values.ravel("K")
    low, high, total = np.minimum.reduce(flat), np.maximum.reduce(flat), np.add.reduce(flat)
    return float(low), float(high), float(total) / flat.size


def from_norm(norm: float, layout: Layout, spread: Spread | None) -> Statistics:
    """The figures of a finite tensor."""
    low, high, mean = spread or (None, None, None)
    return Statistics(*layout, 0, 0, low, high, mean, norm)
