"""Lays each non-finite element of a result to the computation itself or to an earlier one."""

from dataclasses import replace

import numpy as np

from sot_notebook.diagnosis.events import Array

from . import hints
from .origins import BadElements, Computation, Mask, Operand, Origin, OriginKind, Taints
from .propagation import common_shape, inherited_taints
from .singularities import find_singularity
from .taints import add_taint, earliest, first_index, nonfinite, unexplained, union


def blame_input(step: Computation, kind: OriginKind, mask: Mask) -> Origin:
    """The origin of values that no observed op computed."""
    # Infinities that were written into a tensor are a mask, whatever lies around them.
    deliberate = _looks_like_mask(step.result[mask] if kind == "written" else step.result)
    kind = "mask" if deliberate and kind == "data" else kind
    origin = Origin.at(step, kind, _bad_elements(step, mask))
    return replace(origin, hint=hints.for_input(kind, step), deliberate=deliberate)


def blame_forward(step: Computation) -> Taints:
    """A forward result owes to its operands, unless the op made it or misused a mask."""
    taints: Taints = {}
    nan = np.isnan(step.result)
    for origin, mask in inherited_taints(step, step.operands, step.replay).items():
        if _is_mask(origin, step) and (mask & nan).any():
            add_taint(taints, _new_origin(step, mask & nan, origin), mask & nan)
            mask = mask & ~nan
        elif "product" in step.op.roles or not np.isneginf(step.result[mask]).all():
            origin.was_computed_with = True
        if origin.deliberate and origin.cause is None and mask.any() and _reduces(step):
            # Harmless so far, but if it ends in the loss, this is where it was let in.
            origin = replace(_new_origin(step, mask, origin), deliberate=True)
        add_taint(taints, origin, mask)
    own = unexplained(step.result, taints)
    if own.any():
        # Two masks can each leave part of a row, and none of it together.
        masks = (o for operand in step.operands for o in operand.taints if _is_mask(o, step))
        cause = next(masks, None) if "softmax" in step.op.roles else None
        add_taint(taints, _new_origin(step, own, cause), own)
    return earliest(taints)


def blame_backward(step: Computation) -> Taints:
    """A gradient owes first to the gradient that came in, then to the forward values."""
    taints = inherited_taints(step, step.gradients, step.replay)
    rest = unexplained(step.result, taints)
    if not rest.any():
        return taints
    for origin, mask in inherited_taints(step, step.operands, None).items():
        mask = mask & rest
        if not mask.any():
            continue
        if origin.swallowed or (origin.kind in ("made", "unmasked") and not origin.deliberate):
            origin.discarded |= not origin.swallowed and _met_zero_gradient(step, mask)
            add_taint(taints, origin, mask)
        else:
            add_taint(taints, _new_origin(step, mask, origin.cause or origin), mask)
    own = unexplained(step.result, taints)
    if own.any():
        add_taint(taints, _new_origin(step, own), own)
    return earliest(taints)


def _looks_like_mask(values: Array) -> bool:
    """Infinities of one sign among at most one finite value: nothing that was measured."""
    finite = np.isfinite(values)
    infinite, rest = values[~finite], values[finite]
    return bool((infinite == infinite[0]).all() and (rest == rest[:1]).all())


def _is_mask(origin: Origin, step: Computation) -> bool:
    """Whether `step` was given these infinities on purpose. log(keep) is a way to write a mask."""
    logarithm = "logarithm" in origin.op.roles and origin.node is None and origin.elements.value < 0
    is_used_as_mask = "softmax" in step.op.roles and not origin.was_computed_with
    return origin.deliberate or (logarithm and is_used_as_mask)


def _reduces(step: Computation) -> bool:
    return step.node is not None and all(
        step.result.size < operand.values.size for operand in step.operands if operand.taints
    )


def _met_zero_gradient(step: Computation, mask: Mask) -> bool:
    gradient = _bad_elements(step, mask).gradient
    if gradient is None:
        return any((operand.values == 0).any() for operand in step.gradients)
    return gradient == 0


def _new_origin(step: Computation, mask: Mask, cause: Origin | None = None) -> Origin:
    elements = _bad_elements(step, mask)
    if cause is None:
        singularity = find_singularity(step, elements)
        hint = hints.for_made(step, elements, singularity)
        return replace(Origin.at(step, "made", elements), hint=hint, singularity=singularity)
    cause = cause.cause or cause
    hint = hints.for_unmasked(step, elements, cause)
    return replace(Origin.at(step, "unmasked", elements), hint=hint, cause=cause)


def _bad_elements(step: Computation, mask: Mask) -> BadElements:
    first = first_index(mask)
    # That layer computes in a layout of its own, where an index would mislead.
    shown = () if step.op.name == "multi_head_attention" else first
    found = BadElements(
        float(step.result[first]), int(mask.sum()), mask.size, shown, step.dtype, {}
    )
    everything = [*step.operands, *step.gradients]
    shape = common_shape(step, everything)
    if shape is None or not all(operand.known for operand in everything):
        return found
    places = np.broadcast_to(mask, shape)
    if shape != mask.shape:
        # The derivative summed over broadcast elements: show one that spoils the sum, or none.
        places = places & union((nonfinite(operand.values) for operand in everything), shape)
        if not places.any():
            return found
    index = first_index(places)

    def at(operand: Operand) -> float:
        return float(np.broadcast_to(operand.values, shape)[index])

    inputs = {operand.name: at(operand) for operand in step.operands}
    return found._replace(inputs=inputs, gradient=next(map(at, step.gradients), None))
