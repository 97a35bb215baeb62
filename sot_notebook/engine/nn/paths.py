"""Names a running layer by the source text that reaches it: `Net.blocks[1].gate`."""

from collections import deque
from collections.abc import Iterator
from typing import cast

from sot_notebook.engine.core.state import LayerChain
from sot_notebook.engine.nn.layer import Layer


def layer_path(chain: LayerChain) -> str:
    """The path of the innermost layer of `chain`, or "" outside any layer. Runs no user code.

    A layer that none of its callers holds is named by its class: `Net.head > Softmax`.
    """
    layers: list[Layer] = []
    while chain is not None:
        layer, chain = chain
        layers.append(layer)
    callers: list[tuple[Layer, str]] = []
    for layer in reversed(layers):
        callers.append((layer, _path(layer, callers)))
    return callers[-1][1] if callers else ""


def _path(layer: Layer, callers: list[tuple[Layer, str]]) -> str:
    for caller, path in reversed(callers):
        for held, steps in _descendants(caller):
            if held is layer:
                return path + steps
    name = type(layer).__name__
    return f"{callers[-1][1]} > {name}" if callers else name


def _descendants(root: Layer) -> Iterator[tuple[Layer, str]]:
    """`root` and the layers under it, nearest first."""
    queue, seen = deque([(root, "")]), {id(root)}
    while queue:
        layer, steps = queue.popleft()
        yield layer, steps
        for name, member in layer._members().items():
            # Not isinstance(), which would read the member's __class__ property.
            if issubclass(type(member), Layer) and id(member) not in seen:
                seen.add(id(member))
                queue.append((cast(Layer, member), steps + layer._step(name)))
