"""Names one of the engine's running layers by its path, such as `Net.blocks[1].gate`."""

from typing import Any

from sot_notebook.engine.core.state import LayerChain
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.support.layers import LayerPaths


def layer_path(chain: LayerChain) -> str:
    """The path of the innermost layer of `chain`, or "" outside any layer. Runs no user code."""
    return LayerPaths(sublayers).path(outermost_first(chain))


def outermost_first(chain: LayerChain) -> list[Layer]:
    layers = []
    while chain is not None:
        layer, chain = chain
        layers.append(layer)
    return layers[::-1]


def sublayers(layer: Layer) -> list[tuple[str, Any]]:
    return members(layer, Layer)


def members(layer: Layer, kind: type) -> list[tuple[str, Any]]:
    """What a layer holds of one type, each with the step that reaches it."""
    # Not isinstance(), which would read the member's __class__ property.
    return [(step, member) for step, member in layer._steps() if issubclass(type(member), kind)]
