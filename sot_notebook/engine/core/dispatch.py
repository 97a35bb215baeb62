"""Runs one primitive: casts its inputs, computes, records a GradNode and tells the observers."""

from collections.abc import Callable, Mapping, Sequence
from sys import _getframe
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy import ndarray

from sot_notebook.engine.core import fusion, offload
from sot_notebook.engine.core.devices import gpus_in_use
from sot_notebook.engine.core.nodes import OpNode
from sot_notebook.engine.core.observers import installed, notify
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.ops.arithmetic import cast
from sot_notebook.engine.ops.dtypes import BY_NUMPY, DType, outranks, wider
from sot_notebook.engine.ops.table import QUIET, Array, Op, floating
from sot_notebook.trace.stacks import capture

_Operator: TypeAlias = Callable[[Tensor, Any], Any]
_OPERAND_ERRORS = IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError
_new = object.__new__
_quiet = QUIET.copy


def apply(op: Op, /, *inputs: Tensor, **attrs: Any) -> Tensor:
    """Every op goes through here, so the usual case takes no further call but NumPy's."""
    if state.amp is not None and op.primitive is not cast:
        return _apply_auto_cast(op, inputs, attrs)
    if op.fuses and state.fusing is not None and not installed:
        output = fusion.put_off(op, inputs, attrs)
        if output is not None:
            return _recorded(op, inputs, attrs, output)
    arrays, edges, wanted, dtype, unusual = [], [], 1, None, False
    for tensor in inputs:
        try:
            arrays.append(tensor._array)
        except AttributeError:
            raise TypeError(f"{op.name} takes tensors, not {type(tensor).__name__}") from None
        edge = tensor._edge
        edges.append(edge)
        wanted += wanted if edge is None else wanted + 1
        if tensor._dtype is not dtype:
            unusual = dtype is not None or not tensor._dtype.is_plain
            dtype = tensor._dtype

    compute = None
    if unusual or gpus_in_use:
        if unusual and op.result is not None and (promoted := _promoted(op, inputs)):
            return apply(op, *promoted, **attrs)
        if gpus_in_use and offload.runs_on_gpu(op, inputs):
            if moved := offload.brought_over(op, inputs):
                return apply(op, *moved, **attrs)
            compute = offload.compute
        elif unusual and op.widens:
            compute = _compute_widened
    try:
        if compute is None:
            array = _quiet().run(op.forward, *arrays, **attrs)
        else:
            array = _quiet().run(compute, op, inputs, attrs)
    except _OPERAND_ERRORS as error:
        _reject(op, inputs, error)

    output = _new(Tensor)
    # NumPy gives a scalar, not an array, for a result with no axes.
    output._array = array if type(array) is ndarray or compute else np.asarray(array)
    output._dtype = BY_NUMPY[array.dtype]
    output._storage = inputs[0]._shared() if op.is_view and _is_view(array, arrays[0]) else None
    output._edge = node = None
    if wanted & (wanted - 1) and state.grad_enabled and output._dtype.is_floating:
        plan = op.plans.get(wanted) or op.plan(wanted)
        if plan is not None:
            for position in plan.blocked:
                edges[position] = None
            stack = capture(_getframe(1))
            node = OpNode(op, plan, inputs, attrs, output, array.shape, edges, stack)
            output._edge = node, 0
    if installed:
        notify("op", op, inputs, attrs, output, node)
    return output


Op.__call__ = apply


def _recorded(op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any], output: Tensor) -> Tensor:
    """The end of `apply`, for an op that was fused."""
    if state.grad_enabled and output._dtype.is_floating:
        edges, wanted = [tensor._edge for tensor in inputs], 1
        for edge in edges:
            wanted += wanted if edge is None else wanted + 1
        if plan := op.plans.get(wanted) or op.plan(wanted):
            for position in plan.blocked:
                edges[position] = None
            stack = capture(_getframe(2))
            node = OpNode(op, plan, inputs, attrs, output, output._shape, edges, stack)
            node.journal = state.fusing
            output._edge = node, 0
    return output


def with_shortcut(op: Op, general: _Operator) -> _Operator:
    """`general`, made quicker where `apply(op, x, y)` would have nothing unusual to do.

    Operators on two tensors are most of what a model runs, and on small tensors the loop and
    the argument packing in `apply` cost more than the arithmetic.
    """
    forward = getattr(np, op.name)  # The ufunc that `op.forward` comes down to.
    only_y, only_x, both = op.plan(0b101), op.plan(0b110), op.plan(0b111)
    no_attrs: dict[str, Any] = {}

    def operate(x: Tensor, y: Any) -> Any:
        dtype = x._dtype
        usual = isinstance(y, Tensor) and y._dtype is dtype and dtype.is_plain
        if not usual or installed or gpus_in_use or state.amp is not None:
            return general(x, y)
        if state.fusing is not None and fusion.is_large(op, x, y):
            return general(x, y)
        try:
            array = _quiet().run(forward, x._array, y._array)
        except ValueError as error:
            _reject(op, (x, y), error)
        output = _new(Tensor)
        output._array = array if type(array) is ndarray else np.asarray(array)
        output._dtype = dtype
        output._edge = output._storage = None
        edges = left, right = x._edge, y._edge
        plan = (both if right else only_x) if left else right and only_y
        if plan and state.grad_enabled:
            stack = capture(_getframe(1))
            output._edge = OpNode(op, plan, (x, y), no_attrs, output, array.shape, edges, stack), 0
        return output

    return operate


def _is_view(result: Array, source: Array) -> bool:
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


def _reject(op: Op, inputs: Sequence[Tensor], error: Exception) -> NoReturn:
    kind = next(kind for kind in _OPERAND_ERRORS if isinstance(error, kind))
    raise kind(f"{op.name}({', '.join(map(describe, inputs))}): {str(error).strip()}") from None
