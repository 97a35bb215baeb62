"""Runs a plan's source ops one by one after the fact, to give them their GradNodes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sot_notebook.engine.core.calls import Compute, general_call
from sot_notebook.engine.core.dispatch import compute_for
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.creation import Key
from sot_notebook.engine.ops.table import Array
from sot_notebook.engine.plans.forward import SourceOp
from sot_notebook.engine.plans.steps import Step, Value


def replay(source: SourceOp, tensors: Mapping[Value, Tensor], keys: Sequence[Key] | None) -> Tensor:
    """Run one source op again on the results of those before it. No observer is told.

    Without the `keys` of the run's draws nothing is computed: the run has been freed, and the
    node is made only to be named in an error.
    """
    step = source.step
    pairs = zip(step.inputs, source.attached, strict=True)
    inputs = [tensors[x] if is_attached else _detached(tensors[x]) for x, is_attached in pairs]
    attrs = {**step.attrs, "key": keys[step.draw]} if keys and step.draw is not None else step.attrs
    compute: Compute = partial(_nothing, step) if keys is None else compute_for(step.op, step.route)
    modes = state.grad_enabled, state.notifying
    state.grad_enabled, state.notifying = source.note is not None, True
    try:
        return general_call(step.op, compute)(*inputs, **attrs)
    finally:
        state.grad_enabled, state.notifying = modes


def placeholder_array(value: Value) -> Array:
    """An array of the right shape and type that takes no memory."""
    return np.broadcast_to(np.zeros((), value.dtype.numpy), value.shape)


def _nothing(step: Step, /, *arrays: Array, **attrs: Any) -> Array:
    return placeholder_array(step.result)


def _detached(tensor: Tensor) -> Tensor:
    return tensor if tensor._edge is None else tensor._alias()
