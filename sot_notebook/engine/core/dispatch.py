"""Casts, promotes and moves a primitive's inputs, and picks the function that computes it.

`calls` then runs it.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, TypeAlias

import numpy as np

from sot_notebook.engine.core import offload
from sot_notebook.engine.core.calls import Call, Compute, fast_call, general_call
from sot_notebook.engine.core.devices import gpus_in_use
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.kernels.curves import CurveKernel
from sot_notebook.engine.ops.arithmetic import cast
from sot_notebook.engine.ops.dtypes import BY_NUMPY, DType, outranks, wider
from sot_notebook.engine.ops.table import Array, Op, floating

Route: TypeAlias = Literal["cpu", "widened", "gpu"]
"""Where an op computes. "widened" is the CPU, with float16 and bfloat16 taken as float32."""


def make_call(op: Op, otherwise: Call | None = None) -> Call:
    """What calling `op` runs. `otherwise` gets the calls that are off the fast path."""
    otherwise = otherwise or partial(apply, op)
    return otherwise if op.variadic else fast_call(op, compute_for(op, "cpu"), otherwise)


Op.make_call = make_call


def apply(op: Op, /, *inputs: Tensor, **attrs: Any) -> Tensor:
    """Run any op on any inputs."""
    if state.amp is not None and op.primitive is not cast:
        return _apply_auto_cast(op, inputs, attrs)
    for tensor in inputs:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{op.name} takes tensors, not {type(tensor).__name__}")
    if op.result is not None and (promoted := _promoted(op, inputs)):
        return apply(op, *promoted, **attrs)
    route = route_of(op, inputs)
    if route == "gpu" and (moved := offload.copied_to_gpu(op, inputs)):
        return apply(op, *moved, **attrs)
    return _call_for(op, route)(*inputs, **attrs)


def route_of(op: Op, inputs: Sequence[Tensor]) -> Route:
    if gpus_in_use and offload.runs_on_gpu(op, inputs):
        return "gpu"
    return "widened" if op.widens and any(x._dtype.is_half for x in inputs) else "cpu"


@cache
def compute_for(op: Op, route: Route) -> Compute:
    """The function from the op's arrays to its result."""
    if route == "gpu":
        return partial(offload.compute, op)
    if route == "widened":
        return partial(_compute_widened, compute_for(op, "cpu"))
    return CurveKernel(op).compute if op.curve else op.forward


@cache
def _call_for(op: Op, route: Route) -> Call:
    return general_call(op, compute_for(op, route))


def common_dtype(action: str, tensors: Sequence[Tensor]) -> DType:
    """Paddle's promotion. Floats mix; other types mix only with a tensor that has no axes."""
    common, has_axes = tensors[0]._dtype, tensors[0].ndim > 0
    for tensor in tensors[1:]:
        other, other_has_axes = tensor._dtype, tensor.ndim > 0
        if has_axes != other_has_axes:
            strong, weak = (common, other) if has_axes else (other, common)
            common = weak if outranks(weak, strong) else strong
        elif other is common or not has_axes or (common.is_floating and other.is_floating):
            common = wider(common, other)
        else:
            raise TypeError(
                f"{action}({', '.join(map(describe, tensors))}): {common.name} and {other.name} "
                "are not promoted to one type. Convert one of them with astype()"
            )
        has_axes |= other_has_axes
    return common


def _promoted(op: Op, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    """The inputs in the one type that `op` computes in, or None if they already are."""
    dtype = common_dtype(op.name, inputs)
    if op.result is floating:
        dtype = floating(dtype)
    if all(tensor._dtype is dtype for tensor in inputs):
        return None
    return [tensor if tensor._dtype is dtype else cast(tensor, dtype=dtype) for tensor in inputs]


def _compute_widened(compute: Compute, /, *arrays: Array, **attrs: Any) -> Array:
    dtypes = [BY_NUMPY[array.dtype] for array in arrays]
    pairs = zip(arrays, dtypes, strict=True)
    result = compute(*[x.astype(np.float32) if dtype.is_half else x for x, dtype in pairs], **attrs)
    first = next(dtype for dtype in dtypes if dtype.is_floating)
    return np.asarray(result, first.numpy if first.is_half and result.dtype == np.float32 else None)


def _apply_auto_cast(op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor:
    settings: Any = state.amp
    state.amp = None
    try:
        return apply(op, *settings.cast_inputs(op, inputs), **attrs)
    finally:
        state.amp = settings
