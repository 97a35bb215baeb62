"""Lays each non-finite element of a step's result to the step itself or to an earlier one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sot_notebook.diagnosis import hints
from sot_notebook.diagnosis.events import Array, GradNode, Replay
from sot_notebook.diagnosis.origins import (
    Kind,
    Mask,
    Operand,
    Origin,
    Sample,
    Taints,
    add_taint,
    covered,
    earliest,
    first_index,
    looks_like_mask,
    nonfinite,
    sample_of,
)
from sot_notebook.diagnosis.spread import common_shape, passed_on
from sot_notebook.diagnosis.vocabulary import LOGARITHMS, SOFTMAXES
from sot_notebook.support.frames import RawStack


@dataclass(frozen=True, slots=True)
class Step:
    """One computation whose result is not finite: an op, a derivative, a hook or a sum."""

    phase: str
    op: str
    stack: RawStack
    node: GradNode | None
    result: Array
    dtype: str
    operands: Sequence[Operand] = ()
    """The forward values that it read."""
    gradients: Sequence[Operand] = ()
    replay: Replay | None = None
    """Takes the operands of a forward step, and the gradients of any other."""


def given(step: Step, kind: Kind, mask: Mask) -> Origin:
    """The origin of values that no observed op computed."""
    # Infinities that were written into a tensor are a mask, whatever lies around them.
    deliberate = looks_like_mask(step.result[mask] if kind == "written" else step.result)
    kind = "mask" if deliberate and kind == "data" else kind
    sample = sample_of(step.result, mask, step.dtype)
    hint = hints.for_given(kind, step.stack)
    where = step.phase, step.op, step.stack, step.node
    return Origin(kind, *where, sample, hint, deliberate=deliberate)


def blame_forward(step: Step) -> Taints:
    inherited = passed_on(step.op, step.operands, step.result, step.replay)
    taints: Taints = {}
    nan = np.isnan(step.result)
    for origin, mask in inherited.items():
        if _is_mask(origin, step) and (mask & nan).any():
            add_taint(taints, _origin(step, mask & nan, origin), mask & nan)
            mask = mask & ~nan
        if origin.deliberate and origin.cause is None and mask.any() and _folds(step):
            # Harmless so far, but if it ends in the loss, this is where it was let in.
            origin = replace(_origin(step, mask, origin), deliberate=True)
        add_taint(taints, origin, mask)
    own = nonfinite(step.result) & ~covered(taints.values(), step.result.shape)
    if own.any():
        # Two masks can each leave part of a row, and none of it together.
        masks = (o for operand in step.operands for o in operand.taints if _is_mask(o, step))
        cause = next(masks, None) if step.op in SOFTMAXES else None
        add_taint(taints, _origin(step, own, cause), own)
    return earliest(taints)


def blame_backward(step: Step) -> Taints:
    """A gradient owes first to the gradient that came in, then to the forward values."""
    taints = passed_on(step.op, step.gradients, step.result, step.replay)
    rest = nonfinite(step.result) & ~covered(taints.values(), step.result.shape)
    if not rest.any():
        return taints
    for origin, mask in passed_on(step.op, step.operands, step.result, None).items():
        mask = mask & rest
        if not mask.any():
            continue
        if origin.kind in ("made", "unmasked") and not origin.deliberate:
            origin.discarded |= _met_zero_gradient(step, mask)
            add_taint(taints, origin, mask)
        else:
            add_taint(taints, _origin(step, mask, origin.cause or origin), mask)
    own = rest & ~covered(taints.values(), step.result.shape)
    if own.any():
        add_taint(taints, _origin(step, own), own)
    return earliest(taints)


def _is_mask(origin: Origin, step: Step) -> bool:
    """Whether `step` was given these infinities on purpose. log(keep) is a way to write a mask."""
    logarithm = origin.op in LOGARITHMS and origin.node is None and origin.sample.value < 0
    return origin.deliberate or (logarithm and step.op in SOFTMAXES)


def _folds(step: Step) -> bool:
    return step.node is not None and all(
        step.result.size < operand.values.size for operand in step.operands if operand.taints
    )


def _met_zero_gradient(step: Step, mask: Mask) -> bool:
    gradient = _sample(step, mask).gradient
    if gradient is None:
        return any((operand.values == 0).any() for operand in step.gradients)
    return gradient == 0


def _origin(step: Step, mask: Mask, cause: Origin | None = None) -> Origin:
    sample = _sample(step, mask)
    if cause is None:
        singular = hints.for_singular(step.phase, step.op, sample, step.operands, step.stack)
        hint = singular or hints.for_overflow(step.phase, step.op, sample)
        hint = hint or hints.for_large([*step.operands, *step.gradients])
        where = step.phase, step.op, step.stack, step.node
        return Origin("made", *where, sample, hint, singular=bool(singular))
    cause = cause.cause or cause
    hint = hints.for_unmasked(step.phase, step.op, sample, cause, step.operands)
    return Origin("unmasked", step.phase, step.op, step.stack, step.node, sample, hint, cause)


def _sample(step: Step, mask: Mask) -> Sample:
    sample = sample_of(step.result, mask, step.dtype)
    everything = [*step.operands, *step.gradients]
    shape = common_shape(step.op, everything, step.result)
    if shape is None or not all(operand.known for operand in everything):
        return sample
    places = np.broadcast_to(mask, shape)
    if shape != mask.shape:
        # The derivative summed over broadcast elements: show one that spoils the sum, or none.
        places = places & covered((nonfinite(operand.values) for operand in everything), shape)
        if not places.any():
            return sample
    index = first_index(places)

    def at(operand: Operand) -> float:
        return float(np.broadcast_to(operand.values, shape)[index])

    inputs = {operand.name: at(operand) for operand in step.operands}
    return replace(sample, inputs=inputs, gradient=next(map(at, step.gradients), None))
