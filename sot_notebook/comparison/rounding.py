"""How large a relative difference rounding explains, given the one that came into an op."""

import math

from sot_notebook.comparison.precisions import EXACT, SINGLE
from sot_notebook.comparison.runs import Run
from sot_notebook.diagnosis.ops import COMPILED_REGION

_FLOAT16_STEP = 2.0**-24
"""The smallest float16 above zero."""
_STEEPEST = 100
_CURVES = frozenset({
    "exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh", "sigmoid", "softplus", "remainder",
})  # fmt: skip
_KINKS = "relu prelu hard clip abs max min where masked_fill threshold topk sort l1 shrink pool elu"


def own_error(rounding: float, terms: float, is_same_kernel: bool) -> float:
    """The relative error that one op adds, if it sums about `terms` numbers for each result.

    The sum is taken in float32 or better.
    """
    if not is_same_kernel and rounding > EXACT:
        return 3 * rounding + SINGLE * (64 + 8 * math.sqrt(terms))
    return 3 * rounding + min(rounding, SINGLE) * (16 + 2 * math.sqrt(terms))


def propagated_error(inherited: float) -> float:
    """The relative difference that an ordinary op may pass on, given that of its inputs.

    A tiny one is given more room.
    """
    return float(max(6 * inherited, inherited**0.7))


def tolerable_error(rounding: float) -> float:
    """The relative error beyond which an op has lost half of its digits, whatever the cause."""
    return 4 * math.sqrt(rounding)


def threshold_error(inherited: float, size: int, blocks: int) -> float:
    """The relative error from elements that rounding has moved across a threshold, as ReLU's."""
    if inherited * size < 1e-4:
        return 0.0
    return max(4 * math.sqrt(inherited), 8 * math.sqrt(blocks / size))


def underflow(dtype: str, rms: float) -> float:
    """The relative error from elements that are too small for float16."""
    return _FLOAT16_STEP / rms if dtype == "float16" and rms else 0.0


def terms(run: Run, index: int) -> float:
    """About how many numbers an entry's op sums for each element of its result."""
    sizes = sorted((run.figures[it].size for it in run.sources(index)), reverse=True)
    own = run.figures[index].size or 1
    if "product" in run.roles(index) and len(sizes) > 1:
        return math.sqrt(sizes[0] * sizes[1] / own)
    is_normalising = "norm" in run.entries[index].op
    return max(sizes[0] / (sizes[-1] if is_normalising else own), 1) if sizes and sizes[-1] else 1


def is_reduction(run: Run, index: int) -> bool:
    """Whether an op sums many elements into each result, which may be near zero by chance."""
    return "product" in run.roles(index) or any(
        run.figures[it].size >= 2 * run.figures[index].size and not run.only_moves(index)
        for it in run.sources(index)
    )


def is_discrete(run: Run, index: int) -> bool:
    return "rounding" in run.roles(index) or "float" not in run.entries[index].summary.dtype


def has_kink(run: Run, index: int) -> bool:
    """Whether an op's derivative may jump. A fused or custom op may hide one that does."""
    entry = run.entries[index]
    is_opaque = entry.is_custom or entry.op == COMPILED_REGION.name or entry.op[:1].isupper()
    name = entry.op.replace("softmax", "").replace("gelu", "")
    return is_opaque or any(kink in name for kink in _KINKS.split())


def amplification(run: Run, index: int, norm: float = 0.0) -> float:
    """By how much an op magnifies its inputs' relative error. `norm` is that of its partner."""
    inputs = [run.figures[it] for it in run.sources(index)]
    own, op, roles = run.figures[index], run.entries[index].op, run.roles(index)
    if not (inputs and own.size):
        return 1.0
    rms, largest = max(own.norm, norm) / math.sqrt(own.size), max(it.rms for it in inputs)
    if "attention" in op and len(inputs) > 1:
        width = math.sqrt(inputs[0].summary.shape[-1]) if inputs[0].summary.shape else 1
        return min(max(inputs[0].rms * inputs[1].rms * width, 1), _STEEPEST)
    if "softmax" in roles or op in _CURVES:
        steepness = inputs[0].rms
        return max(steepness if op in _CURVES else min(steepness, _STEEPEST), 1)
    if not rms:
        return 1.0
    if "norm" in op and "magnitude" not in roles:
        mean = (inputs[0].summary.total or 0.0) / (inputs[0].size or 1)
        return 1 / math.sqrt(max(1 - (mean / (inputs[0].rms or 1)) ** 2, 1e-12))
    if "loss" in roles:
        return max(inputs[0].rms / min(rms, math.sqrt(rms)), 1)
    if "logarithm" in roles:
        return max(1 / rms, 1)
    if "product" in roles and len(inputs) > 1:
        return max(inputs[0].rms * inputs[1].rms * math.sqrt(terms(run, index)) / rms, 1)
    if op == "sum":
        return max(largest * math.sqrt(terms(run, index)) / rms, 1)
    cancels = "additive" in roles or op in ("mean", "scale") or "avg_pool" in op
    return max(largest / rms, 1) if cancels else 1.0
