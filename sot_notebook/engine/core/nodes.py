"""The backward graph of built-in ops. Nodes point at the nodes that made their inputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import (
    AccumulationNode,
    Edge,
    Gradients,
    GradNode,
    Mismatch,
    Phase,
    Tensor,
)
from sot_notebook.engine.ops.table import GradRule, Op, Shape

__all__ = [
    "AccumulationNode", "Edge", "GradNode", "Gradients", "Mismatch", "OpNode", "Phase", "reachable",
]  # fmt: skip


class OpNode(GradNode):
    """The derivative of one primitive. Dispatch makes it."""

    op: Op
    rule: GradRule
    attrs: Mapping[str, Any]
    operands: Sequence[Tensor | None]
    """The inputs, with None for those that no derivative needs."""
    result: Tensor | None = None
    """The output, if saved. It has no edge, so that node and tensor form no cycle."""
    shapes: Sequence[Shape] = ()

    def name(self) -> str:
        return f"{self.unique_name or self.op.name.title().replace('_', '')}GradNode"

    def op_name(self) -> str:
        return self.op.name

    def saved(self) -> dict[str, Tensor]:
        op, saved = self.op, {}
        for position, operand in enumerate(self.operands):
            if operand is not None:
                rest = position - len(op.inputs) + 1
                name = op.input_name(position)
                saved[f"{name}[{rest}]" if op.variadic and rest >= 0 else name] = operand
        if self.result is not None:
            saved["out"] = self.result
        return saved

    def is_stale(self) -> bool:
        return self._any_written((*self.operands, self.result))

    def derive(self, received: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        produced: list[Tensor | None] = [None] * len(wanted)
        for position, function, needs in self.rule.derivatives:
            if wanted[position] is None:
                continue
            arguments: list[Any] = [received[0]]
            for source, key in needs:
                if source == "input":
                    arguments.append(self.operands[key])
                elif source == "attribute":
                    arguments.append(self.attrs[key])
                elif source == "shape":
                    arguments.append(self.shapes[key])
                else:
                    arguments.append(key if source == "position" else self._output())
            produced[position] = function(*arguments)
        return produced

    def _output(self) -> Tensor:
        assert self.result is not None
        return self.result._alias((self, 0)) if state.grad_enabled else self.result

    def release(self) -> None:
        self.operands, self.result = (), None


def reachable(roots: Iterable[GradNode], since: int = 0) -> list[GradNode]:
    """The roots and all that they lead to, in forward order, leaving out any older than `since`."""
    seen = {root for root in roots if root.sequence > since}
    unexplored = list(seen)
    while unexplored:
        for edge in unexplored.pop().edges:
            if edge is not None and edge[0] not in seen and edge[0].sequence > since:
                seen.add(edge[0])
                unexplored.append(edge[0])
    return sorted(seen, key=lambda node: node.sequence)
