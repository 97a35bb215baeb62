"""Advice for the common causes. Each is given only when the recorded values show that cause."""

import math
from collections.abc import Sequence

import numpy as np

from sot_notebook.diagnosis.events import Failure, How
from sot_notebook.diagnosis.origins import Kind, Operand, Origin, Sample
from sot_notebook.diagnosis.vocabulary import LOGARITHMS, PRODUCTS, SOFTMAXES, enclosing
from sot_notebook.support.frames import RawStack

DISCARDED = (
    "Dropping the value afterwards does not protect the gradient, where 0 times Inf or NaN is "
    "NaN: make the input safe before this op."
)

_NOT_A_PROBABILITY = (
    "This loss takes probabilities, between 0 and 1: apply sigmoid first, or use its form for "
    "logits."
)

_LARGEST = {"float16": 65504.0, "bfloat16": 3.39e38, "float32": 3.4e38, "float64": 1.79e308}
_DIVERGED = 1e15
_GROWING = PRODUCTS | {"add", "subtract", "multiply", "scale", "square", "pow", "sum", "prod"}
_LENGTHS = {"std": "var()", **dict.fromkeys(["norm", "dist", "cdist"], "the summed squares")}

_CUTS: dict[How, str] = {
    "detach": "Remove the detach() to train them, or freeze them to say that this is meant.",
    "stop_gradient": "Leave the flag alone to train them, or freeze them if this is meant.",
    "no_grad": "Compute it with gradients on to train them, or freeze them if this is meant.",
    "copy": "That copies the values, not their history: use stack, concat or clone.",
    "discrete": "Use a smooth form of this step, or a straight-through estimator.",
    "flat": "Use a smooth form of this step, or a straight-through estimator.",
    "numpy": "Autograd does not follow NumPy: write this step with tensor ops, or as a custom op.",
    "item": "A Python number has no history: compute with the tensor itself.",
}


def for_cut(how: How) -> str:
    return _CUTS[how]


def for_failure(failure: Failure, same_call: bool) -> str:
    """`same_call`: whether the backward call that freed the graph is the one that now fails."""
    if failure.phase == "stale" and failure.parameter is not None:
        return (
            "A parameter was updated between this forward call and its backward pass: call "
            "backward() before the update, or run the forward pass again after it."
        )
    if failure.phase == "stale":
        return "Use the out-of-place form of that write, or write into a clone()."
    if failure.phase == "freed" and same_call:
        return (
            "This result is carried over from an earlier iteration: detach() it between "
            "iterations, or compute it inside the loop."
        )
    if failure.phase == "freed":
        return (
            "Add the losses and call backward() once, detach() what one of them should not train, "
            "or give the first call retain_graph=True."
        )
    if failure.mismatch == "count":
        return "Return one gradient for each input of forward, or None for one that needs none."
    if failure.mismatch == "shape" and failure.phase == "hook":
        return "What a hook returns replaces the gradient: return None to leave it as it is."
    return ""


def for_given(kind: Kind, stack: RawStack) -> str:
    """For a value that no observed op computed."""
    if kind == "earlier":
        return "If it was computed before this run, debug that code too, forward pass included."
    if kind == "data" and "var" in enclosing(stack):
        return "One element has no unbiased variance: drop such a batch, or pass unbiased=False."
    return ""


def for_unmasked(
    phase: str, op: str, sample: Sample, cause: Origin, operands: Sequence[Operand]
) -> str:
    """For an op that did harm with a mask, or with a gap in the data."""
    if phase != "forward":
        if math.isnan(cause.sample.value):
            return "Masking NaN afterwards does not protect the gradient: replace it before use."
        return "Apply the mask after this op, or fill with a large finite number instead."
    if op in SOFTMAXES and math.isnan(sample.value) and _has_full_row(operands):
        return (
            "Every position of a row is masked, so there is nothing to normalise: keep one "
            "position, or skip such rows."
        )
    if op == "multiply" and 0 in sample.inputs.values():
        return "0 times Inf is NaN: select with where() instead of multiplying."
    if not math.isnan(sample.value):
        return "A masked position is counted in the loss: leave it out, or do not mask it."
    return ""


def for_singular(
    phase: str, op: str, sample: Sample, operands: Sequence[Operand], stack: RawStack
) -> str:
    """For a step at a point where its op, or the op's slope, has no finite value."""
    values = [value for name, value in sample.inputs.items() if name != "out"]
    if phase == "forward" and "binary_cross_entropy" in enclosing(stack):
        return _NOT_A_PROBABILITY if op in LOGARITHMS and values and values[0] < 0 else ""
    if op == "mean" and any(operand.values.size == 0 for operand in operands):
        return "It is the mean of no elements: leave out this term when nothing was selected."
    if phase == "forward" and op in ("cross_entropy", "nll_loss") and _names_no_class(operands):
        return "Every label is ignored, so this is the mean of no terms: skip such a batch."
    if phase != "derivative":
        return _outside_domain(op, values) if phase == "forward" else ""
    length = next((name for name in [op, *enclosing(stack)] if name in _LENGTHS), None)
    if length and _result_has_zero(operands):
        return (
            f"{length} is 0 here, where it has no finite slope: take the root of "
            f"{_LENGTHS[length]} plus a small epsilon instead."
        )
    hint = _infinite_slope(op, values, sample.inputs.get("out"))
    return DISCARDED if hint and sample.gradient == 0 and op in (*LOGARITHMS, "divide") else hint


def _outside_domain(op: str, values: Sequence[float]) -> str:
    if not values:
        return ""
    first, last = values[0], values[-1]
    if op in (*LOGARITHMS, "sqrt", "rsqrt") and first < 0:
        return f"{op} of a negative number is NaN: keep the input positive, say with softplus."
    if op in LOGARITHMS and first == 0:
        return f"{op}(0) is -Inf: clip the input above 0, or work with logarithms throughout."
    if op in ("divide", "reciprocal", "rsqrt") and last == 0:
        return "The divisor is 0: add a small epsilon to it, or handle the empty case."
    if op == "pow" and len(values) == 2 and first < 0 and not last.is_integer():
        return "A negative base has no fractional power: take abs() of it, or clip it at 0."
    if op in ("acos", "asin", "atanh") and abs(first) >= 1:
        return f"{op} needs an input between -1 and 1: clip it to just inside that range."
    return ""


def _infinite_slope(op: str, values: Sequence[float], out: float | None) -> str:
    if op == "sqrt" and 0 in (*values, out):
        return "The slope of sqrt is infinite at 0: add a small epsilon under the root."
    if not values:
        return ""
    first, last = values[0], values[-1]
    if op == "pow" and len(values) == 2 and first == 0 and last < 1:
        return "A power below 1 has an infinite slope at 0: add a small epsilon to the base."
    if op in ("atan2", "hypot") and list(values) == [0, 0]:
        return f"{op} has no slope at (0, 0): leave out such points, or move them off the origin."
    if op in ("acos", "asin", "atanh") and abs(first) == 1:
        return f"The slope of {op} is infinite at 1 and -1: clip the input to just inside them."
    return _outside_domain(op, values)


def for_overflow(phase: str, op: str, sample: Sample) -> str:
    """For a step whose true result is finite, but too large for its dtype."""
    if math.isnan(sample.value) or sample.dtype not in _LARGEST:
        return ""
    largest = _LARGEST[sample.dtype]
    if op in ("exp", "expm1") and phase == "forward":
        return (
            f"exp overflows {sample.dtype} above {math.log(largest):.1f}: subtract the maximum "
            "first, or clip the input."
        )
    if op != "cast" and op not in _GROWING:
        return ""
    if op == "pow" and 0 in sample.inputs.values():
        return ""
    if sample.dtype != "float16":
        return f"The result is past the range of {sample.dtype}: look for values that keep growing."
    if phase == "forward":
        return "The result is past 65504, the largest float16: compute this step in float32."
    return "The gradient is past 65504, the largest float16: lower the loss scale or let it adapt."


def for_large(operands: Sequence[Operand]) -> str:
    """For a step of several parts, such as a norm, one of which may have overflowed."""
    floats = (operand.values for operand in operands if operand.values.dtype.kind == "f")
    largest = max((float(np.abs(v[np.isfinite(v)]).max(initial=0)) for v in floats), default=0)
    if largest < _DIVERGED:
        return ""
    return (
        f"An input reaches {largest:.0e}: if training has diverged, lower the learning rate or "
        "clip the gradients."
    )


def _has_full_row(operands: Sequence[Operand]) -> bool:
    blocked = [np.isneginf(operand.values) for operand in operands if operand.taints]
    return any(mask.all(axis=axis).any() for mask in blocked for axis in range(mask.ndim))


def _names_no_class(operands: Sequence[Operand]) -> bool:
    return any(each.values.dtype.kind == "i" and (each.values < 0).all() for each in operands)


def _result_has_zero(operands: Sequence[Operand]) -> bool:
    return any(operand.name == "out" and (operand.values == 0).any() for operand in operands)
