"""The two ways to start a backward pass."""

import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias

from sot_notebook.engine.autograd.dot import dumping_graph
from sot_notebook.engine.autograd.passes import Backward
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.ops.creation import full, placed
from sot_notebook.support.frames import capture

Tensors: TypeAlias = Tensor | Sequence[Tensor]
Seeds: TypeAlias = Tensor | Sequence[Tensor | None] | None
Folder: TypeAlias = str | os.PathLike[str] | None


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: Folder = None,
) -> None:
    """Add the gradient of `tensors` to the `grad` of every leaf behind them."""
    roots = _listed("tensors", tensors)
    run = Backward(roots, capture(sys._getframe(1)), retain_graph=retain_graph)
    _run(run, grad_tensors, dump_backward_graph_path)


def tensor_backward(
    self: Tensor,
    grad_tensor: Tensor | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: Folder = None,
) -> None:
    """Add this tensor's gradient to the `grad` of every leaf behind it."""
    run = Backward([self], capture(sys._getframe(1)), retain_graph=retain_graph)
    _run(run, [grad_tensor], dump_backward_graph_path)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensors | None = None,
    *,
    dump_backward_graph_path: Folder = None,
) -> list[Tensor | None]:
    """The gradient of `outputs` with respect to each of `inputs`. No `grad` is changed."""
    if not only_inputs:
        raise ValueError("grad supports only only_inputs=True, as Paddle does")
    edges = [tensor._edge for tensor in _listed("inputs", inputs)]
    blocked = [] if no_grad_vars is None else _listed("no_grad_vars", no_grad_vars)
    run = Backward(
        _listed("outputs", outputs),
        capture(sys._getframe(1)),
        retain_graph=create_graph if retain_graph is None else retain_graph,
        create_graph=create_graph,
        targets={edge for edge in edges if edge is not None},
        blocked={tensor._edge for tensor in blocked if tensor._edge is not None},
    )
    _run(run, grad_outputs, dump_backward_graph_path)
    for position, edge in enumerate(edges):
        if edge not in run.results and not allow_unused:
            why = "has stop_gradient set" if edge is None else "does not lead to the outputs"
            raise ValueError(f"grad: input {position} {why}. allow_unused=True gives None for it")
    return [None if edge is None else run.results.get(edge) for edge in edges]


def _listed(argument: str, tensors: Tensors) -> list[Tensor]:
    listed: list[Any] = list(tensors) if isinstance(tensors, list | tuple) else [tensors]
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{argument} must hold tensors, not {type(tensor).__name__}")
    return listed


def _run(run: Backward, given: Seeds, folder: Folder) -> None:
    if given is None:
        given = [None] * len(run.roots)
    elif not isinstance(given, list | tuple):
        given = [given]  # type: ignore[list-item]
    if len(given) != len(run.roots):
        raise ValueError(f"{len(given)} gradients were given for {len(run.roots)} tensors")
    seeds = [_seed(root, seed) for root, seed in zip(run.roots, given, strict=True)]
    with nullcontext() if folder is None else dumping_graph(run, folder):
        run.run(seeds)


def _seed(root: Tensor, given: Tensor | None) -> Tensor:
    if given is None:
        deriving, state.deriving = state.deriving, True
        try:
            return placed(full, root.place)(shape=root._array.shape, value=1, dtype=root.dtype)
        finally:
            state.deriving = deriving
    if not isinstance(given, Tensor):
        raise TypeError(f"A gradient must be a Tensor or None, not {type(given).__name__}")
    if given.shape != root.shape:
        raise ValueError(f"The gradient {describe(given)} does not fit {describe(root)}")
    return given if given.place is root.place else given.to(root.place)


Tensor.backward = tensor_backward  # type: ignore[attr-defined]
