"""Runs any cell, the user's own too, along a sequence.

A state or an output is a tensor, or lists and tuples of them to any depth.
"""

from collections.abc import Callable, Sequence
from typing import Any

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.ops.dtypes import DTypeLike


class RNNCellBase(Layer):
    """A subclass has a `state_shape`, and `forward(inputs, states)` gives the output and states."""

    state_shape: Any

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """States of `shape`, by default `state_shape`, for each sample of `batch_ref`."""
        shape = self.state_shape if shape is None else shape
        if not isinstance(shape[0], int):
            settings = dtype, init_value, batch_dim_idx
            return _like(shape, [self.get_initial_states(batch_ref, s, *settings) for s in shape])
        like = _first(batch_ref)
        if dtype is None and like.is_floating_point():
            dtype = like.dtype
        sizes = [like.shape[batch_dim_idx], *(shape[1:] if shape[0] == -1 else shape)]
        return paddle.full(sizes, init_value, dtype, device=like.place)


class RNN(Layer):
    """Past its `sequence_length` a sample keeps its state, but its outputs are not zeroed."""

    def __init__(
        self, cell: RNNCellBase, is_reverse: bool = False, time_major: bool = False
    ) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        shared = inputs, sequence_length, self.time_major, kwargs
        return _unroll(self.cell, initial_states, self.is_reverse, *shared)


class BiRNN(Layer):
    """Two cells, one for each direction, whose outputs are joined on the last axis."""

    def __init__(
        self, cell_fw: RNNCellBase, cell_bw: RNNCellBase, time_major: bool = False
    ) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self,
        inputs: Any,
        initial_states: Sequence[Any] | None = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Any, tuple[Any, Any]]:
        first, second = (None, None) if initial_states is None else initial_states
        shared = inputs, sequence_length, self.time_major, kwargs
        ahead, first = _unroll(self.cell_fw, first, False, *shared)
        behind, second = _unroll(self.cell_bw, second, True, *shared)
        return _across([ahead, behind], lambda parts: paddle.concat(parts, -1)), (first, second)


def _unroll(
    cell: RNNCellBase,
    states: Any,
    reverse: bool,
    inputs: Any,
    lengths: Tensor | None,
    time_major: bool,
    kwargs: dict[str, Any],
) -> tuple[Any, Any]:
    axis, outputs = 0 if time_major else 1, []
    steps = _first(inputs).shape[axis]
    if not steps:
        raise ValueError(f"A sequence of shape {_first(inputs).shape} has no steps to run.")
    if states is None:
        states = cell.get_initial_states(inputs, batch_dim_idx=1 - axis)
    for time in range(steps - 1, -1, -1) if reverse else range(steps):
        output, after = cell(_at(inputs, axis, time), states, **kwargs)
        states = after if lengths is None else _advanced(lengths > time, after, states)
        outputs.append(output)
    in_order = outputs[::-1] if reverse else outputs
    return _across(in_order, lambda parts: paddle.stack(parts, axis)), states


def _at(inputs: Any, axis: int, time: int) -> Any:
    return _across([inputs], lambda only: only[0][:, time] if axis else only[0][time])


def _advanced(running: Tensor, after: Any, before: Any) -> Any:
    return _across([after, before], lambda pair: _choose(running, *pair))


def _choose(running: Tensor, after: Tensor, before: Tensor) -> Tensor:
    return paddle.where(running.reshape([-1] + [1] * (after.ndim - 1)), after, before)


def _across(nests: list[Any], join: Callable[[list[Tensor]], Tensor]) -> Any:
    """Join the tensors that have the same place in each of `nests`."""
    first = nests[0]
    if isinstance(first, Tensor):
        return join(nests)
    return _like(first, [_across([nest[n] for nest in nests], join) for n in range(len(first))])


def _like(nest: Sequence[Any], items: list[Any]) -> Sequence[Any]:
    return tuple(items) if isinstance(nest, tuple) else items


def _first(nest: Any) -> Tensor:
    return nest if isinstance(nest, Tensor) else _first(nest[0])
