"""Works with taints: for each origin, a boolean array of the elements that it made non-finite."""

import itertools
from collections.abc import Iterable

import numpy as np

from sot_notebook.diagnosis.events import Array

from .origins import Mask, Origin, Taints

MOST_ORIGINS = 8


def nonfinite(values: Array) -> Mask:
    return np.asarray(~np.isfinite(values))


def union(masks: Iterable[Mask], shape: tuple[int, ...]) -> Mask:
    result = np.zeros(shape, bool)
    for mask in masks:
        result |= mask
    return result


def unexplained(values: Array, taints: Taints) -> Mask:
    """The non-finite elements that no origin accounts for."""
    return nonfinite(values) & ~union(taints.values(), values.shape)


def add_taint(taints: Taints, origin: Origin, mask: Mask) -> None:
    if mask.any():
        taints[origin] = np.asarray(taints[origin] | mask if origin in taints else mask)


def mark_ambiguous(taints: Taints) -> Taints:
    """Mark the origins that share elements only because nothing shows whose those are."""
    for (one, mask), (other, others) in itertools.combinations(taints.items(), 2):
        if (mask & others).any():
            one.ambiguous = other.ambiguous = True
    return taints


def earliest(taints: Taints) -> Taints:
    """Keep at most eight origins, so that a value fed back into itself has a bounded record."""
    kept = sorted(taints, key=lambda origin: (origin.deliberate, origin.order))[:MOST_ORIGINS]
    return {origin: taints[origin] for origin in kept}


def first_index(mask: Mask) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(int(np.argmax(mask)), mask.shape))
