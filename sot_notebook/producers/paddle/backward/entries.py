"""Paddle's nodes take no attribute and no weak reference, so we keep our notes in their hooks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.passes import Port
from sot_notebook.producers.autograd.nodes import Node
from sot_notebook.producers.paddle.backward.routes import Route
from sot_notebook.support.weak import WeakValueMap


@dataclass(eq=False)
class Entry:
    """One live node of Paddle's. It is held by a hook on that node, or on one that leads to it."""

    node: Node
    behind: Sequence["Entry"] = ()
    targets: Sequence[Port] = ()
    """Where its gradients go, in order."""
    operands: dict[str, Tensor | float] = field(default_factory=dict)
    """Paddle shows no saved tensor. These are the forward call's own, without their history."""
    versions: dict[str, int] = field(default_factory=dict)
    route: Route | None = None
    made_at: int = 0
    """How many writes had been seen by then."""
    tapped: set[int] = field(default_factory=set)
    """The outputs that have a hook of ours."""

    def release(self) -> None:
        """Let go of what was kept for the derivative."""
        self.operands, self.versions, self.route = {}, {}, None

    def overwritten(self) -> Iterator[str]:
        """The operands that have been written to since, the result first."""
        for name, version in reversed(self.versions.items()):
            operand: Tensor = self.operands[name]
            if operand.inplace_version != version:
                yield name


class Entries:
    """Finds the entry of a node. One never outlives its node, whose address may be used again."""

    def __init__(self) -> None:
        self._by_address: WeakValueMap[Entry] = WeakValueMap()
        self._by_node: WeakValueMap[Entry] = WeakValueMap()

    def at(self, native: Any) -> Entry | None:
        return self._by_address.get(native.node_ptr())

    def of(self, node: object) -> Entry | None:
        return self._by_node.get(id(node))

    def add(self, native: Any, node: Node) -> Entry:
        entry = Entry(node)
        self._by_address[native.node_ptr()] = entry
        self._by_node[id(node)] = entry
        return entry
