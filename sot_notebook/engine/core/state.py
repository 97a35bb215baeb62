"""The engine's modes. They belong to a thread, as Paddle's do, and so outlive a notebook cell."""

import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeAlias, TypeVar

from sot_notebook.support.frames import RawStack, capture

LayerChain: TypeAlias = "tuple[Any, LayerChain] | None"
"""The innermost running layer, and the chain of those that called it."""

flags_in_force: dict[str, Any] = {}
"""Paddle's flags by their names without the prefix. `flags` sets them, for the whole process."""

_Function = TypeVar("_Function", bound=Callable[..., Any])


class State(threading.local):
    grad_enabled: bool = True
    grad_switch: RawStack | None = None
    """Where gradients were switched off, so that a cut can be laid to that function. None while
    they are on, and while they are off only for the engine's own bookkeeping."""
    amp: Hashable = None
    """The `auto_cast` settings in force: an immutable value that compares by content."""
    layers: LayerChain = None
    undo: list[Callable[[], None]] | None = None
    """While this is a list, whatever changes a tensor or a random generator first appends a
    function that puts it back. A cached graph that fails half way is undone with these."""
    deriving: bool = False
    """Whether the backward pass is running its own ops, as opposed to the user's."""
    notifying: bool = False
    """Whether an observer is running."""


state = State()


def swap_grad_enabled(enabled: bool) -> bool:
    """Set the grad mode and return the one before."""
    previous, state.grad_enabled = state.grad_enabled, enabled
    if previous != enabled:
        state.grad_switch = None if enabled else capture(sys._getframe(1))
    return previous


def is_bookkeeping() -> bool:
    return not state.grad_enabled and state.grad_switch is None


def swap_amp(settings: Hashable) -> Hashable:
    """Set the `auto_cast` settings and return those before."""
    previous, state.amp = state.amp, settings
    return previous


def enter_layer(layer: object) -> None:
    state.layers = layer, state.layers


def leave_layer() -> None:
    assert state.layers is not None
    state.layers = state.layers[1]


def graph_op(function: _Function) -> _Function:
    """Mark a function as one that the translator may put in a graph and call again on replay.

    Given tensors, plain values and lists or tuples of them, it must return a tensor or a list or
    tuple of tensors (or None), run no user code, and change nothing that `State.undo` does not
    cover. The function is returned as it is, so that marking costs nothing per call.
    """
    function.is_graph_op = True  # type: ignore[attr-defined]
    return function
