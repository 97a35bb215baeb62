"""The arithmetic of recurrent layers. A state is a list of tensors, the hidden one first."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.functional.activation import relu
from sot_notebook.engine.nn.functional.common import dropout, like
from sot_notebook.engine.ops.activations import where_positive

Kind: TypeAlias = Literal["lstm", "gru", "tanh", "relu"]
State: TypeAlias = Sequence[Tensor]
Weights: TypeAlias = Sequence[Any]
"""Four for each cell: the input's and the state's weight, then their biases, which may be None."""

GATES: dict[Kind, int] = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


@graph_op
def step(kind: Kind, x: Tensor, state: State | None, weights: Weights) -> list[Tensor]:
    """The state after one input of [batch, feature]."""
    state = _start(kind, state, [x.shape[0]], weights[1])
    return _advance(kind, _project(x, weights[0], weights[2]), state, weights[1], weights[3])


@graph_op
def network(
    kind: Kind,
    x: Tensor,
    state: State | None,
    weights: Weights,
    lengths: Tensor | None,
    directions: int,
    time_major: bool,
    dropout_p: float,
) -> list[Tensor]:
    """The top layer's output at every step, followed by the last state of every cell."""
    if x.ndim != 3 or 0 in x.shape[:2]:
        raise ValueError(f"{kind}: expected a batch of sequences, but got shape {x.shape}.")
    x = x if time_major else x.transpose([1, 0, 2])
    cells = len(weights) // 4
    state = _start(kind, state, [cells, x.shape[1]], weights[1])
    last_states = []
    for first in range(0, cells, directions):
        x, outputs = dropout(x, dropout_p) if first else x, []
        for cell in range(first, first + directions):
            start, own = [part[cell] for part in state], weights[4 * cell : 4 * cell + 4]
            output, last = _scan(kind, x, start, own, lengths, reverse=cell > first)
            outputs.append(output)
            last_states.append(last)
        x = paddle.concat(outputs, -1)
    x = x if time_major else x.transpose([1, 0, 2])
    return [x, *(paddle.stack(parts) for parts in zip(*last_states, strict=True))]


def _scan(
    kind: Kind, x: Tensor, state: State, weights: Weights, lengths: Tensor | None, reverse: bool
) -> tuple[Tensor, State]:
    """Run one cell along the first axis. A sequence that has ended keeps its state and gives 0."""
    outputs = []
    for time in reversed(range(len(x))) if reverse else range(len(x)):
        after = step(kind, x[time], state, weights)
        output = after[0]
        if lengths is not None:
            running = (lengths > time).unsqueeze(1)
            after = [paddle.where(running, *pair) for pair in zip(after, state, strict=True)]
            output = where_positive(output, running)
        state = after
        outputs.append(output)
    return paddle.stack(outputs[::-1] if reverse else outputs), state


def _start(kind: Kind, state: State | None, leading: list[int], weight: Tensor) -> State:
    shapes = [[*leading, weight.shape[1]]] * (2 if kind == "lstm" else 1)
    if state is None:
        return [weight.new_zeros(shape) for shape in shapes]
    if (found := [part.shape for part in state]) != shapes:
        raise ValueError(f"{kind}: expected a state of shapes {shapes}, but got {found}.")
    return state


def _project(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = paddle.matmul(x, weight, transpose_y=True)
    return product if bias is None else product + like(bias, product)


def _advance(
    kind: Kind, drive: Tensor, state: State, weight: Tensor, bias: Tensor | None
) -> list[Tensor]:
    feedback = _project(state[0], weight, bias)
    if kind == "lstm":
        admit, retain, candidate, reveal = (drive + feedback).split(4, -1)
        memory = retain.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        return [reveal.sigmoid() * memory.tanh(), memory]
    if kind == "gru":
        new, old = drive.split(3, -1), feedback.split(3, -1)
        reset, retain = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        candidate = (new[2] + reset * old[2]).tanh()
        return [candidate + retain * (state[0] - candidate)]
    return [relu(drive + feedback) if kind == "relu" else (drive + feedback).tanh()]
