"""A tensor in figures."""

import numpy as np

from sot_notebook.diagnosis.events import Array, Layout
from sot_notebook.trace.backward import Statistics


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


def measure_finite(values: Array, norm: float, layout: Layout) -> Statistics:
    """The same, without a copy, for a tensor whose norm is known and well within range."""
    low, high, mean = values.min(), values.max(), values.sum() / values.size
    return Statistics(*layout, 0, 0, float(low), float(high), float(mean), norm)


def from_norm(norm: float, layout: Layout) -> Statistics:
    """The figures of a finite tensor of which only the norm was taken."""
    return Statistics(*layout, 0, 0, None, None, None, norm)
