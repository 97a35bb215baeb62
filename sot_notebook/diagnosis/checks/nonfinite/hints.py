"""Advice on a NaN or an infinity. Each is given only when the recorded values show its cause."""

import math

import numpy as np

from sot_notebook.support.words import listed

from .origins import BadElements, Computation, Origin
from .singularities import Singularity

DISCARDED = (
    "Dropping the value afterwards does not protect the gradient, where 0 times Inf or NaN is "
    "NaN: make the input safe before this op."
)

_LARGEST = {"float16": 65504.0, "bfloat16": 3.39e38, "float32": 3.4e38, "float64": 1.79e308}
_SMALLEST_FLOAT16 = 2.0**-24
_DIVERGED = 1e15
_MOST_SAMPLES = 5
_GROWING = {"add", "subtract", "multiply", "scale", "square", "pow", "sum", "prod", "cast"}


def for_input(kind: str, step: Computation) -> str:
    """For a value that no observed op computed."""
    if kind == "earlier":
        return "If it was computed before this run, debug that code too, forward pass included."
    if kind == "data" and "var" in step.inside:
        return "One element has no unbiased variance: drop such a batch, or pass unbiased=False."
    return ""


def for_step(epsilon: float, dtype: str) -> str:
    """For a weight of this dtype that an optimizer like Adam made non-finite."""
    if epsilon == 0:
        return "The optimizer's eps is 0, so it divides by zero where a gradient is 0."
    if dtype == "float16" and epsilon < _SMALLEST_FLOAT16 / 2:
        return (
            f"The optimizer's eps of {epsilon:g} is 0 in float16, so it divides by zero where a "
            "gradient is small: keep the weights in float32, and use autocast."
        )
    return ""


def for_unmasked(step: Computation, elements: BadElements, cause: Origin) -> str:
    """For an op that did harm with a mask, or with a gap in the data."""
    if step.phase != "forward":
        if math.isnan(cause.elements.value):
            return "Masking NaN afterwards does not protect the gradient: replace it before use."
        return "Apply the mask after this op, or fill with a large finite number instead."
    if "softmax" in step.op.roles and math.isnan(elements.value) and _has_masked_row(step):
        if samples := _masked_samples(step):
            which = f"{'samples' if samples[1:] else 'sample'} {listed([*map(str, samples)])}"
            return (
                f"Every key of {which} of the batch is masked, so there is nothing to attend to: "
                "leave one key unmasked, or drop empty samples."
            )
        return (
            "Every position of a row is masked, so there is nothing to normalise: keep one "
            "position, or skip such rows."
        )
    if step.op.name == "multiply" and 0 in elements.inputs.values():
        return "0 times Inf is NaN: select with where() instead of multiplying."
    if not math.isnan(elements.value):
        return "A masked position is counted in the loss: leave it out, or do not mask it."
    return ""


def for_made(step: Computation, elements: BadElements, singularity: Singularity | None) -> str:
    """For a computation that made a non-finite value from finite ones."""
    if singularity is None:
        return _for_overflow(step, elements) or _for_divergence(step)
    if elements.gradient == 0 and ("logarithm" in step.op.roles or step.op.name == "divide"):
        return DISCARDED
    return singularity.value.format(op=step.op.name) + _too_long(step, singularity)


def _too_long(step: Computation, singularity: Singularity) -> str:
    """Name the sample. The last two operands of a CTC loss are the lengths, if they are tensors."""
    lengths = [it.values for it in step.operands if it.values.dtype.kind == "i"][1:]
    if singularity is not Singularity.NO_ALIGNMENT or len(lengths) != 2:
        return ""
    frames, symbols = map(np.ravel, lengths)
    return "".join(
        f" Sample {row} of the batch has {symbols[row]} symbols and {frames[row]} frames."
        for row in np.flatnonzero(symbols > frames)[:1]
    )


def _for_overflow(step: Computation, elements: BadElements) -> str:
    op, dtype = step.op.name, step.dtype
    if math.isnan(elements.value) or dtype not in _LARGEST:
        return ""
    if op in ("exp", "expm1") and step.phase == "forward":
        return (
            f"exp overflows {dtype} above {math.log(_LARGEST[dtype]):.1f}: subtract the maximum "
            "first, or clip the input."
        )
    grows = op in _GROWING or "product" in step.op.roles
    if not grows or (op == "pow" and 0 in elements.inputs.values()):
        return ""
    if dtype != "float16":
        return f"The result is past the range of {dtype}: look for values that keep growing."
    if step.phase == "forward":
        return "The result is past 65504, the largest float16: compute this step in float32."
    return "The gradient is past 65504, the largest float16: lower the loss scale or let it adapt."


def _for_divergence(step: Computation) -> str:
    """For an op of several parts, such as a norm, one of which may have overflowed."""
    floats = (it.values for it in (*step.operands, *step.gradients) if it.values.dtype.kind == "f")
    largest = max((float(np.abs(v[np.isfinite(v)]).max(initial=0)) for v in floats), default=0)
    if largest < _DIVERGED:
        return ""
    return (
        f"An input reaches {largest:.0e}: if training has diverged, lower the learning rate or "
        "clip the gradients."
    )


def _has_masked_row(step: Computation) -> bool:
    blocked = [np.isneginf(operand.values) for operand in step.operands if operand.taints]
    return any(mask.all(axis=axis).any() for mask in blocked for axis in range(mask.ndim))


def _masked_samples(step: Computation) -> list[int]:
    """The first few samples for which attention's whole result is NaN."""
    nan = np.isnan(step.result)
    if nan.ndim < 3:
        return []
    # PyTorch's layer turns its inputs to [position, sample, feature], whatever the user's layout.
    by_sample = nan.swapaxes(0, 1) if step.op.name == "multi_head_attention" else nan
    whole = by_sample.reshape(len(by_sample), -1).all(axis=1)
    return [int(row) for row in np.flatnonzero(whole)[:_MOST_SAMPLES]]
