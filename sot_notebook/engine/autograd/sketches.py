"""A backward graph in outline, which can be kept after its tensors and layers have gone."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sot_notebook.engine.core.nodes import AccumulationNode, GradNode
from sot_notebook.engine.core.state import LayerChain
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.table import Shape
from sot_notebook.support.frames import RawStack


@dataclass(frozen=True, slots=True)
class Sketch:
    """One node. Whatever could hold a tensor is referred to weakly."""

    node: weakref.ref[GradNode]
    name: str
    op: str
    stack: RawStack
    layers: tuple[weakref.ref[Any], ...]
    """Outermost first."""
    next: tuple[int, ...]
    """Positions among the sketches of the same graph."""
    saved: tuple[tuple[str, tuple[Shape, str]], ...] | None
    """The name, shape and dtype of each saved tensor; None once they have been freed."""
    leaf: weakref.ref[Tensor] | None

    def layer_chain(self) -> LayerChain:
        """The layers that were running, if all of them still exist."""
        chain: LayerChain = None
        for reference in self.layers:
            if (layer := reference()) is None:
                return None
            chain = layer, chain
        return chain


def sketch(nodes: Sequence[GradNode]) -> tuple[Sketch, ...]:
    """Outline a whole graph, given in forward order."""
    positions = {node: position for position, node in enumerate(nodes)}
    return tuple(
        Sketch(
            node=weakref.ref(node),
            name=node.name(),
            op=node.op_name(),
            stack=node.stack,
            layers=_weakly(node.layers),
            next=tuple(positions[edge[0]] for edge in node.edges if edge is not None),
            saved=None if node.freed_by is not None else saved_layouts(node),
            leaf=node.leaf if isinstance(node, AccumulationNode) else None,
        )
        for node in nodes
    )


def saved_layouts(node: GradNode) -> tuple[tuple[str, tuple[Shape, str]], ...]:
    return tuple([(name, (t._array.shape, t._dtype.name)) for name, t in node.saved().items()])


def _weakly(chain: LayerChain) -> tuple[weakref.ref[Any], ...]:
    layers = []
    while chain is not None:
        layer, chain = chain
        layers.append(weakref.ref(layer))
    return tuple(reversed(layers))
