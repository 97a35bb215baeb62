"""Works out which non-finite elements of a result came from its operands, and from which."""

from collections.abc import Sequence

import numpy as np

from sot_notebook.diagnosis.events import Array, Replay
from sot_notebook.support.frames import stack_key

from .origins import Computation, Mask, Operand, Origin, Taints
from .taints import MOST_ORIGINS, add_taint, mark_ambiguous, nonfinite, union

# Stands in for a non-finite element in a replay. It is inside the domain of nearly every op.
_HARMLESS = 0.5


def inherited_taints(step: Computation, given: Sequence[Operand], replay: Replay | None) -> Taints:
    """The taints that the result has from `given`. The op made its other bad elements."""
    if not any(operand.taints for operand in given):
        return {}
    result, given = step.result, _one_origin_a_place(given)
    if common_shape(step, given) is not None:
        return _excuse_masks(_by_position(_selected(step.op.name, given), result), result.shape)
    if replay is not None:
        return _excuse_masks(_by_replay(given, result, replay), result.shape)
    return mark_ambiguous(_excuse_masks(_all_to_all(given, result), result.shape))


def common_shape(step: Computation, given: Sequence[Operand]) -> tuple[int, ...] | None:
    """The shape in which operands and result line up element by element, if they do."""
    if "elementwise" not in step.op.roles:
        return None
    try:
        return np.broadcast_shapes(step.result.shape, *(operand.values.shape for operand in given))
    except ValueError:
        return None


def _one_origin_a_place(operands: Sequence[Operand]) -> Sequence[Operand]:
    """Where a wide op has many origins, let the first from each call stand for the rest.

    Each origin costs a replay, so a `stack` of a loop's results would take quadratic time.
    """
    if sum(len(operand.taints) for operand in operands) <= MOST_ORIGINS:
        return operands
    first: dict[object, Origin] = {}
    merged = []
    for operand in operands:
        taints: Taints = {}
        for origin, mask in operand.taints.items():
            place = origin.kind, origin.phase, origin.deliberate, stack_key(origin.stack)
            add_taint(taints, first.setdefault(place, origin), mask)
        merged.append(operand._replace(taints=taints))
    return merged


def _selected(op: str, operands: Sequence[Operand]) -> Sequence[Operand]:
    """Drop the taints of the branch that `where` or `masked_fill` did not take."""
    conditions = [operand.values for operand in operands if operand.values.dtype == bool]
    branches = [operand for operand in operands if operand.values.dtype != bool]
    if op not in ("where", "masked_fill") or (len(conditions), len(branches)) != (1, 2):
        return operands
    # masked_fill(x, mask, value) keeps its first branch where the mask is false.
    inverted = op == "masked_fill" and operands[0] is branches[0]
    first = ~conditions[0] if inverted else conditions[0]
    return [
        Operand(branch.name, branch.values, {o: mask & taken for o, mask in branch.taints.items()})
        for branch, taken in zip(branches, (first, ~first), strict=True)
    ]


def _by_position(operands: Sequence[Operand], result: Array) -> Taints:
    bad = nonfinite(result)
    nans = [_fit(np.isnan(operand.values), result.shape) for operand in operands]
    # A NaN decides the result alone; an infinity beside it is a bystander.
    decided = union(nans, result.shape)
    taints: Taints = {}
    for operand, nan in zip(operands, nans, strict=True):
        for origin, mask in operand.taints.items():
            add_taint(taints, origin, _fit(mask, result.shape) & bad & (nan | ~decided))
    return taints


def _fit(mask: Mask, shape: tuple[int, ...]) -> Mask:
    """Broadcast a mask to `shape`, folding the axes that a derivative sums over."""
    wide = np.broadcast_to(mask, np.broadcast_shapes(mask.shape, shape))
    padded = (1,) * (wide.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.asarray(wide.any(axis=axes, keepdims=True)).reshape(shape)


def _by_replay(operands: Sequence[Operand], result: Array, replay: Replay) -> Taints:
    """Run the op with one origin's elements left in, and see where they come out."""

    def spoiled_by(kept: Origin | None) -> Mask:
        probes = [_cleaned(operand, kept) for operand in operands]
        with np.errstate(all="ignore"):
            return nonfinite(replay(probes))

    inherited = nonfinite(result) & ~spoiled_by(None)
    taints: Taints = {}
    for origin in {origin: None for operand in operands for origin in operand.taints}:
        add_taint(taints, origin, spoiled_by(origin) & inherited)
    return taints


def _cleaned(operand: Operand, kept: Origin | None) -> Array:
    if not operand.taints:
        return operand.values
    others = nonfinite(operand.values)
    if kept is not None and kept in operand.taints:
        others = others & ~operand.taints[kept]
    return np.where(others, operand.values.dtype.type(_HARMLESS), operand.values)


def _all_to_all(operands: Sequence[Operand], result: Array) -> Taints:
    """With nothing to show which element went where, every bad input shares every bad output."""
    bad, nan = nonfinite(result), np.asarray(np.isnan(result))
    sources = [
        (origin, np.isnan(operand.values), mask)
        for operand in operands
        for origin, mask in operand.taints.items()
    ]
    given_nan = any((nans & mask).any() for _, nans, mask in sources)
    taints: Taints = {}
    for origin, nans, mask in sources:
        if (nans & mask).any():
            add_taint(taints, origin, nan)
        if (~nans & mask).any():
            add_taint(taints, origin, bad & ~nan if given_nan else bad)
    return taints


def _excuse_masks(taints: Taints, shape: tuple[int, ...]) -> Taints:
    """Where an accident explains an element, a deliberate infinity is not blamed for it too."""
    accidents = union((mask for o, mask in taints.items() if not o.deliberate), shape)
    kept: Taints = {}
    for origin, mask in taints.items():
        add_taint(kept, origin, mask & ~accidents if origin.deliberate else mask)
    return kept
