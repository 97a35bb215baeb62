"""Measures a gradient's norm, extremes and mean."""

import numpy as np

from sot_notebook.diagnosis.events import Array, Figures, Layout

IN_RANGE = 1e-15, 1e15
"""Outside these norms a float32 sum of squares underflows or overflows, so `measure` is needed."""


def measure(values: Array, layout: Layout) -> Figures:
    """The exact figures of any tensor, however large, small or non-finite its elements."""
    is_finite = np.isfinite(values)
    finite = (values.ravel() if is_finite.all() else values[is_finite]).astype(np.float64)
    nans = int(np.isnan(values).sum()) if finite.size < values.size else 0
    infs = values.size - finite.size - nans
    if not finite.size:
        return Figures(layout, None, None, nans, infs)
    low, high = float(finite.min()), float(finite.max())
    # Scaled, so that neither the sum nor the squares of huge or tiny elements leave the range.
    scale = max(abs(low), abs(high)) or 1.0
    with np.errstate(under="ignore"):
        finite /= scale
        mean, norm = float(finite.mean()) * scale, float(np.linalg.norm(finite)) * scale
    return Figures(layout, norm if np.isfinite(norm) else None, (low, high, mean), nans, infs)


def min_max_mean(values: Array) -> tuple[float, float, float]:
    """Taken without a copy, for a tensor whose norm is in range."""
    flat = values.ravel("K")
    low, high, total = np.minimum.reduce(flat), np.maximum.reduce(flat), np.add.reduce(flat)
    return float(low), float(high), float(total) / flat.size
