"""Tells from its values whether an op was at a point where it, or its slope, is not finite."""

import enum
import math
from collections.abc import Sequence

from sot_notebook.diagnosis.events import GraphNode
from sot_notebook.support.graphs import breadth_first

from .origins import BadElements, Computation

_LENGTHS = "std", "norm", "dist", "cdist"
_ARCS = "acos", "asin", "atanh"


class Singularity(enum.Enum):
    """A cause that no wider dtype and no loss scale can cure. The value is the advice for it."""

    NEGATIVE_INPUT = "{op} of a negative number is NaN: keep the input positive, say with softplus."
    LOG_OF_ZERO = "{op}(0) is -Inf: clip the input above 0, or work with logarithms throughout."
    ZERO_DIVISOR = "The divisor is 0: add a small epsilon to it, or handle the empty case."
    NEGATIVE_BASE = "A negative base has no fractional power: take abs() of it, or clip it at 0."
    BEYOND_ONE = "{op} needs an input between -1 and 1: clip it to just inside that range."
    EMPTY_MEAN = "It is the mean of no elements: leave out this term when nothing was selected."
    NO_LABEL = (
        "Every label is ignored (ignore_index, by default -100), so this is the mean of no terms: "
        "check the truncation and masking of the labels, or skip such a batch."
    )
    NOTHING_COUNTED = "The sum and the count are both 0: handle the case where nothing is counted."
    NO_ALIGNMENT = (
        "A target is too long for its input, so no alignment exists: each symbol needs a frame, "
        "and a repeated one two. Drop such samples, or downsample the input less."
    )
    LOG_TARGET = (
        "The target has negative values, as log-probabilities do: give probabilities, or pass "
        "log_target=True."
    )
    NOT_A_PROBABILITY = (
        "This loss takes probabilities, between 0 and 1: apply sigmoid first, or use its form for "
        "logits."
    )
    SQRT_AT_ZERO = "The slope of sqrt is infinite at 0: add a small epsilon under the root."
    POWER_AT_ZERO = "A power below 1 has an infinite slope at 0: add a small epsilon to the base."
    AT_ORIGIN = "{op} has no slope at (0, 0): leave out such points, or move them off the origin."
    ARC_AT_ONE = "The slope of {op} is infinite at 1 and -1: clip the input to just inside them."
    ZERO_STD = (
        "std is 0 here, where it has no finite slope: take the root of var() plus a small epsilon "
        "instead."
    )
    ZERO_LENGTH = (
        "The length is 0 here, where it has no finite slope: take the root of the summed squares "
        "plus a small epsilon instead."
    )


def find_singularity(step: Computation, elements: BadElements) -> Singularity | None:
    op, arrays = step.op.name, [operand.values for operand in step.operands]
    values = [value for name, value in elements.inputs.items() if name != "out"]
    if op == "mean" and any(array.size == 0 for array in arrays):
        return Singularity.EMPTY_MEAN
    if step.phase == "derivative":
        return _infinite_slope(step, values, elements.inputs.get("out"))
    if step.phase != "forward":
        return None
    if "binary_cross_entropy" in step.inside:
        is_negative = "logarithm" in step.op.roles and values and values[0] < 0
        return Singularity.NOT_A_PROBABILITY if is_negative else None
    if "class loss" in step.op.roles and any(a.dtype.kind == "i" and (a < 0).all() for a in arrays):
        return Singularity.NO_LABEL
    if op == "divide" and step.result.size == 1 and values == [0, 0]:
        if step.node is not None and _sums_class_losses(step.node):
            return Singularity.NO_LABEL
        if arrays[1].dtype.kind == "i":
            return Singularity.NOTHING_COUNTED
    if op == "ctc_loss" and elements.value > 0:
        return Singularity.NO_ALIGNMENT
    if op == "kl_div" and len(arrays) == 2 and (arrays[1] < 0).any() and math.isnan(elements.value):
        return Singularity.LOG_TARGET
    return _outside_domain(step, values)


def _sums_class_losses(division: GraphNode) -> bool:
    def terms(node: GraphNode) -> Sequence[GraphNode]:
        return node.next if node.op.roles & {"linear", "scaling"} else ()

    return any("class loss" in node.op.roles for node in breadth_first([division], terms))


def _outside_domain(step: Computation, values: list[float]) -> Singularity | None:
    if not values:
        return None
    op, is_logarithm, first, last = (
        step.op.name,
        "logarithm" in step.op.roles,
        values[0],
        values[-1],
    )
    if (is_logarithm or op in ("sqrt", "rsqrt")) and first < 0:
        return Singularity.NEGATIVE_INPUT
    if is_logarithm and first == 0:
        return Singularity.LOG_OF_ZERO
    if op in ("divide", "reciprocal", "rsqrt") and last == 0:
        return Singularity.ZERO_DIVISOR
    if op == "pow" and len(values) == 2 and first < 0 and not last.is_integer():
        return Singularity.NEGATIVE_BASE
    return Singularity.BEYOND_ONE if op in _ARCS and abs(first) >= 1 else None


def _infinite_slope(
    step: Computation, values: list[float], out: float | None
) -> Singularity | None:
    op = step.op.name
    length = next((name for name in [op, *step.inside] if name in _LENGTHS), None)
    if length and any(it.name == "out" and (it.values == 0).any() for it in step.operands):
        return Singularity.ZERO_STD if length == "std" else Singularity.ZERO_LENGTH
    if op == "sqrt" and 0 in (*values, out):
        return Singularity.SQRT_AT_ZERO
    if op == "pow" and len(values) == 2 and values[0] == 0 and values[1] < 1:
        return Singularity.POWER_AT_ZERO
    if op in ("atan2", "hypot") and values == [0, 0]:
        return Singularity.AT_ORIGIN
    if op in _ARCS and values and abs(values[0]) == 1:
        return Singularity.ARC_AT_ONE
    return _outside_domain(step, values)
