"""Names a running layer by the source text that reaches it: `Net.blocks[1].gate`."""

import weakref
from collections.abc import Iterator
from typing import Any, TypeAlias

from sot_notebook.engine.core.state import LayerChain
from sot_notebook.engine.nn.layer import Layer

_Map: TypeAlias = dict[int, tuple[weakref.ref[Layer], str]]


def layer_path(chain: LayerChain) -> str:
    """The path of the innermost layer of `chain`, or "" outside any layer. Runs no user code.

    A layer that none of its callers holds is named by its class: `Net.head > Softmax`.
    """
    return Atlas().path(chain)


class Atlas:
    """For many paths in the same models: each caller's layers are listed once, not once a path."""

    def __init__(self) -> None:
        self._maps: dict[int, _Map] = {}

    def path(self, chain: LayerChain) -> str:
        layers: list[Layer] = []
        while chain is not None:
            layer, chain = chain
            layers.append(layer)
        callers: list[tuple[Layer, str]] = []
        for layer in reversed(layers):
            callers.append((layer, self._path(layer, callers)))
        return callers[-1][1] if callers else ""

    def _path(self, layer: Layer, callers: list[tuple[Layer, str]]) -> str:
        for caller, path in reversed(callers):
            if (steps := self._steps(caller, layer)) is not None:
                return path + steps
        name = type(layer).__name__
        return f"{callers[-1][1]} > {name}" if callers else name

    def _steps(self, caller: Layer, layer: Layer) -> str | None:
        known = self._maps.get(id(caller), {})
        # An id may have passed to a new layer, and a layer may have been added since.
        if not all(id(one) in known and known[id(one)][0]() is one for one in (caller, layer)):
            known = {id(held): (weakref.ref(held), steps) for held, steps in descendants(caller)}
            self._maps[id(caller)] = known
        return known[id(layer)][1] if id(layer) in known else None


def descendants(root: Layer) -> Iterator[tuple[Layer, str]]:
    """`root` and the layers under it, nearest first, each with the steps that reach it."""
    queue, seen = [(root, "")], {id(root)}
    for layer, steps in queue:
        yield layer, steps
        for step, member in members(layer, Layer):
            if id(member) not in seen:
                seen.add(id(member))
                queue.append((member, steps + step))


def members(layer: Layer, kind: type) -> list[tuple[str, Any]]:
    """What a layer holds of one type, each with the step that reaches it."""
    # Not isinstance(), which would read the member's __class__ property.
    return [(step, member) for step, member in layer._steps() if issubclass(type(member), kind)]
