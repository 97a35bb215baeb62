"""Runs a derivative that only moves elements about once more, to see which element goes where."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from sot_notebook.diagnosis.events import Array, GraphNode, Replay, Tensor
from sot_notebook.producers.torch.backward.reader import Native, TorchReader
from sot_notebook.producers.torch.backward.values import is_distributed

_JOINS = {"concat", "stack"}
_MOVES = {*_JOINS, "slice", "select", "index"}
"""Besides those of views, these derivatives are safe to run again."""


class RepeatedNode:
    """A running node with the one gradient that it received."""

    def __init__(self, reader: TorchReader, native: Native, received: Tensor, joins: bool) -> None:
        self._reader = reader
        self._native = native
        self._received = received
        self._joins = joins
        self._pieces: Sequence[Tensor] = ()

    @classmethod
    def of(
        cls, reader: TorchReader, node: GraphNode, native: Native, received: Sequence[Tensor | None]
    ) -> "RepeatedNode | None":
        moves = node.op.name in _MOVES or "view" in node.op.roles
        if node.custom or not moves or len(received) != 1 or is_distributed(type(received[0])):
            return None
        return cls(reader, native, received[0], node.op.name in _JOINS)

    def ways_to(self, position: int) -> tuple[Replay, Callable[[], Array] | None]:
        """The `replay` and the `sources` of the gradient that it sends along one edge."""
        sources = partial(self._sources, position) if self._joins else None
        return partial(self._replay, position), sources

    def _replay(self, position: int, probes: Sequence[Array]) -> Array:
        produced = self._run(self._reader.like(self._received, probes[0]))
        return self._reader.array(produced[position])

    def _sources(self, position: int) -> Array:
        """One run on the elements' own indices serves all the edges."""
        if not self._pieces:
            indices = torch.arange(self._received.numel(), device="cpu")
            self._pieces = self._run(indices.view(self._received.shape))
        return self._reader.array(self._pieces[position])

    def _run(self, gradient: Tensor) -> tuple[Any, ...]:
        with torch.no_grad():
            produced = self._native(gradient)
        return produced if type(produced) is tuple else (produced,)
