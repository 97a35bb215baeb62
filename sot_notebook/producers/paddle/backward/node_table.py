"""Our data on each Paddle node. A node takes no attribute, so a hook on it keeps the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot_notebook.diagnosis.events import GraphNode, Port, Tensor
from sot_notebook.producers.paddle.backward.element_sources import ElementSources
from sot_notebook.support.weak import WeakValueMap


@dataclass(eq=False)
class NodeEntry:
    """One live node of Paddle's. It is held by a hook on that node, or on one that leads to it."""

    node: GraphNode
    behind: Sequence["NodeEntry"] = ()
    """The entries of the next nodes, which this one keeps alive."""
    targets: Sequence[Port] = ()
    """Where its gradients go, in order."""
    operands: dict[str, Tensor | float] = field(default_factory=dict)
    """Paddle shows no saved tensor. These are the forward call's own, without their history."""
    versions: dict[str, int] = field(default_factory=dict)
    sources: ElementSources | None = None
    writes_before: int = 0
    """How many in-place writes had been seen when the node was made."""
    hooked_outputs: set[int] = field(default_factory=set)
    """The outputs that have a hook of ours."""

    def release(self) -> None:
        """Let go of what was kept for the derivative."""
        self.operands, self.versions, self.sources = {}, {}, None

    def overwritten(self) -> Iterator[str]:
        """The operands that have been written to since, the result first."""
        for name, version in reversed(self.versions.items()):
            operand: Tensor = self.operands[name]
            if operand.inplace_version != version:
                yield name


class NodeTable:
    """Finds a node's entry. No entry outlives its node, whose address may be used again."""

    def __init__(self) -> None:
        self._by_address: WeakValueMap[NodeEntry] = WeakValueMap()
        self._by_node: WeakValueMap[NodeEntry] = WeakValueMap()

    def of_native(self, native: Any) -> NodeEntry | None:
        return self._by_address.get(native.node_ptr())

    def of(self, node: GraphNode) -> NodeEntry | None:
        return self._by_node.get(id(node))

    def add(self, native: Any, node: GraphNode) -> NodeEntry:
        entry = self._by_node[id(node)] = self.add_alias(native, node)
        return entry

    def add_alias(self, native: Any, node: GraphNode) -> NodeEntry:
        """An entry that is found only from `native`, for a node that may have one already."""
        entry = self._by_address[native.node_ptr()] = NodeEntry(node)
        return entry
