"""Runs one primitive: casts its inputs, computes, records a GradNode and tells the observers."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy import ndarray

from sot_notebook.engine.core import fusion, offload
from sot_notebook.engine.core.devices import gpus_in_use
from sot_notebook.engine.core.nodes import record
from sot_notebook.engine.core.observers import installed, notify
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, describe, wrap
from sot_notebook.engine.ops.arithmetic import cast
from sot_notebook.engine.ops.dtypes import DType, outranks, wider
from sot_notebook.engine.ops.table import QUIET, Array, Op, floating

OPERAND_ERRORS = IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError


def apply(op: Op, /, *inputs: Tensor, **attrs: Any) -> Tensor:
    """Run any op on any inputs. `shortcuts` does the usual cases in fewer steps."""
    if state.amp is not None and op.primitive is not cast:
        return _apply_auto_cast(op, inputs, attrs)
    dtype, unusual = None, False
    for tensor in inputs:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{op.name} takes tensors, not {type(tensor).__name__}")
        if tensor._dtype is not dtype:
            unusual = dtype is not None or not tensor._dtype.is_plain
            dtype = tensor._dtype
    if op.fuses and state.fusing is not None and not installed:
        output = fusion.put_off(op, inputs, attrs)
        if output is not None:
            _differentiate(op, inputs, attrs, output)
            return output
    if unusual and op.result is not None and (promoted := _promoted(op, inputs)):
        return apply(op, *promoted, **attrs)
    on_gpu = gpus_in_use and offload.runs_on_gpu(op, inputs)
    if on_gpu and (moved := offload.brought_over(op, inputs)):
        return apply(op, *moved, **attrs)

    arrays = [tensor._array for tensor in inputs]
    try:
        if on_gpu:
            array = QUIET.copy().run(offload.compute, op, inputs, attrs)
        elif unusual and op.widens and any(tensor._dtype.is_half for tensor in inputs):
            array = QUIET.copy().run(_compute_widened, op, inputs, attrs)
        else:
            # NumPy gives a scalar, not an array, for a result with no axes.
            array = np.asarray(QUIET.copy().run(op.forward, *arrays, **attrs))
    except OPERAND_ERRORS as error:
        reject(op, inputs, error)

    output = wrap(array)
    if op.is_view and is_view(array, arrays[0]):
        output._storage = inputs[0]._shared()
    _differentiate(op, inputs, attrs, output)
    if installed:
        notify("op", op, inputs, attrs, output, output.grad_fn)
    return output


def _differentiate(
    op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any], output: Tensor
) -> None:
    if not state.grad_enabled or not output._dtype.is_floating:
        return
    edges = [tensor._edge for tensor in inputs]
    if plan := op.plan(*[edge is not None for edge in edges]):
        for position in plan.blocked:
            edges[position] = None
        node = record(op, plan, inputs, attrs, output, output._shape, edges)
        if type(output) is fusion.Deferred:
            node.journal = state.fusing


def is_view(result: Array, source: Array) -> bool:
    """A reshape may have had to copy."""
    if type(source) is not ndarray:
        return result.buffer is source.buffer
    return result.base is source or np.may_share_memory(result, source)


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


def _compute_widened(op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Array:
    arrays = [t._array.astype(np.float32) if t._dtype.is_half else t._array for t in inputs]
    result = op.forward(*arrays, **attrs)
    first = next((tensor._dtype for tensor in inputs if tensor._dtype.is_floating), None)
    rounds = first is not None and first.is_half and result.dtype == np.float32
    return np.asarray(result, first.numpy if first is not None and rounds else None)


def _apply_auto_cast(op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor:
    settings: Any = state.amp
    state.amp = None
    try:
        return apply(op, *settings.cast_inputs(op, inputs), **attrs)
    finally:
        state.amp = settings


def reject(op: Op, inputs: Sequence[Tensor], error: Exception) -> NoReturn:
    kind = next(kind for kind in OPERAND_ERRORS if isinstance(error, kind))
    raise kind(f"{op.name}({', '.join(map(describe, inputs))}): {str(error).strip()}") from None
