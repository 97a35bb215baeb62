"""In-place writes: the data, the version counter, the graph, and their undo."""

import sys
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from sot_notebook.engine.core import offload
from sot_notebook.engine.core.devices import GPU, gpus_in_use
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.nodes import AccumulationNode, OpNode, reachable
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, describe, tick
from sot_notebook.engine.ops.arithmetic import subtract
from sot_notebook.engine.ops.table import QUIET
from sot_notebook.support.frames import capture

_Result = TypeVar("_Result")


def overwrite(target: Tensor, source: Tensor) -> None:
    """Store `source`, broadcast and converted, in `target`'s memory. The graph is left alone."""
    _before_write(target)
    try:
        if gpus_in_use:
            _store(target, source)
        else:
            QUIET.copy().run(np.copyto, target._array, source._array, "unsafe")
    except ValueError as error:
        raise ValueError(f"Writing {describe(source)} to {describe(target)}: {error}") from None
    _after_write(target)
    if installed:
        notify("write", target, source)


def subtract_from(target: Tensor, amount: Tensor) -> None:
    """`overwrite(target, target - amount)` for equal shapes, with no copy where none is needed."""
    if gpus_in_use or amount._dtype is not target._dtype or not target._dtype.is_plain:
        overwrite(target, target - amount)
        return
    _before_write(target)
    QUIET.copy().run(np.subtract, target._array, amount._array, target._array)
    _after_write(target)
    if installed:
        notify("op", subtract, (target, amount), {}, target, None)
        notify("write", target, target)


def change(target: Tensor, write: Callable[[], _Result]) -> _Result:
    """Call `write`, which changes `target`'s elements itself. No observer is told."""
    _before_write(target)
    result = write()
    _after_write(target)
    return result


def _before_write(target: Tensor) -> None:
    storage = target._shared()
    if storage.readers:
        storage.expand_readers()
    if state.undo is not None:
        memory, elements = target._alias(), target._duplicate()
        history = storage.version, storage.written_at, storage.written_by

        def restore() -> None:
            _store(memory, elements)
            storage.version, storage.written_at, storage.written_by = history

        state.undo.append(restore)


def _after_write(target: Tensor) -> None:
    storage = target._shared()
    storage.version += 1
    storage.written_at, storage.written_by = tick(), capture(sys._getframe(2))


def _store(target: Tensor, source: Tensor) -> None:
    """Copy `source` into `target`, between any two devices."""
    if target.place is GPU:
        QUIET.copy().run(offload.write, target, source)
    else:
        elements = source._read() if source.place is GPU else source._array
        QUIET.copy().run(np.copyto, target._array, elements, "unsafe")


def update(action: str, target: Tensor, compute: Callable[[], Tensor]) -> Tensor:
    """Make `target` the result of `compute`, in its memory and in the graph."""
    _refuse_leaf(action, target)
    start = tick()
    result = compute()
    if result._array.shape != target._array.shape or result._dtype.kind != target._dtype.kind:
        raise ValueError(f"{action}: the result, {describe(result)}, is not {describe(target)}")
    if result._edge is not None:
        result = result.astype(target._dtype)
        _keep_old_values(result, target, start)
    overwrite(target, result)
    if state.grad_enabled:
        target._before_change()
        target._edge, target._parked = result._edge, None
    return target


def reinterpret(action: str, target: Tensor, compute: Callable[[], Tensor]) -> Tensor:
    """Make `target` the view of itself that `compute` returns."""
    _refuse_leaf(action, target)
    result = compute()
    # Nodes that saved `target` would now read another shape, so this counts as a write.
    overwrite(target, target)
    target.data = result
    if state.grad_enabled:
        target._edge, target._parked = result._edge, None
    return target


def _refuse_leaf(action: str, target: Tensor) -> None:
    if state.grad_enabled and isinstance(target.grad_fn, AccumulationNode):
        raise ValueError(
            f"{action} cannot change a leaf tensor whose stop_gradient is False. "
            "Change a clone(), or write under no_grad()"
        )


def _keep_old_values(result: Tensor, target: Tensor, since: int) -> None:
    """Give the nodes that computed `result` their own copy of what is about to be overwritten."""
    assert result._edge is not None
    storage = target._shared()
    for node in reachable([result._edge[0]], since):
        if isinstance(node, OpNode):
            node.operands = [
                _snapshot(operand)
                if operand is not None and operand._storage is storage
                else operand
                for operand in node.operands
            ]


def _snapshot(tensor: Tensor) -> Tensor:
    copied = tensor._duplicate()
    copied._edge = tensor._edge
    return copied
