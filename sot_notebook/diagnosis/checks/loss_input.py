"""The `loss-input` warning: a loss that takes logits or log-probabilities gets probabilities."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, line_of, place
from sot_notebook.diagnosis.events import GraphNode, Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.training.check import TrainingCheck
from sot_notebook.support.frames import RawStack

_LOGITS, _LOGARITHMS = "logits", "log-probabilities"
_WITH_LOGITS = "binary_cross_entropy_with_logits"
_LOSSES = {
    "cross_entropy": _LOGITS,
    _WITH_LOGITS: _LOGITS,
    "sigmoid_cross_entropy_with_logits": _LOGITS,
    "multilabel_soft_margin_loss": _LOGITS,
    "nll_loss": _LOGARITHMS,
    "kl_div": _LOGARITHMS,
}
_PARTS = {
    "softplus": (_WITH_LOGITS, 0),
    "subtract": ("kl_div", -1),
    "log_softmax": ("cross_entropy", 0),
}
"""Where a framework spells a loss out: the op that reads the prediction, and as which input."""
_KEEPS_PROBABILITIES = frozenset(
    ("clone", "assign", "cast", "contiguous", "getitem", "slice", "strided_slice", "select",
     "index", "mean", "stack", "concat", "dropout", "unsafe_view", "reshape_alias")
)  # fmt: skip


class _Misuse(NamedTuple):
    source: GraphNode
    loss: str
    stack: RawStack
    is_applied_again: bool


class ProbabilitiesAsLogits(TrainingCheck):
    """Follows a loss's prediction back through the ops that only move values about."""

    kind = "loss-input"

    def start(self) -> None:
        self._found: dict[object, _Misuse] = {}

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return op.name in _LOSSES or op.name in _PARTS

    def op_ran(self, event: events.OpRan) -> None:
        name = event.op.name
        if not event.nodes or (name not in _LOSSES and name not in _PARTS):
            return
        loss, position = _PARTS.get(name, (name, 0))
        if not (tensors := event.tensors) or self.reader.layout(tensors[position])[0] == ():
            return
        node, is_applied_again = self.reader.node(tensors[position]), _LOSSES[loss] == _LOGITS
        if loss == "nll_loss" and (node := _source(node)) and node.op.name == "log_softmax":
            node, is_applied_again = node.next[0], True
        source = _source(node, through_negation=name == "softplus")
        if source is None or source.op.name not in ("softmax", "sigmoid"):
            return
        inside = [op.name for op in self.reader.ops.enclosing(event.stack)]
        if (name in _PARTS and loss not in inside) or self._skips_its_softmax(event):
            return
        loss = next((it for it in reversed(inside) if it in _LOSSES), loss)
        bare = GraphNode(source.name, source.op, source.stack, layer=source.layer)
        misuse = _Misuse(bare, loss, event.stack, is_applied_again)
        self._found.setdefault((line_of(source.stack), source.layer), misuse)

    def verdicts(self) -> Iterator[Verdict]:
        for source, loss, stack, is_applied_again in self._found.values():
            name = source.op.name
            if is_applied_again:
                effect = "They are squashed a second time, which flattens the gradients."
                hint = f"Remove this {name}, and apply it only where you need probabilities."
            else:
                effect = "The result is not the loss that was meant."
                hint = f"Use log_{name} in its place."
            yield self.warning(
                f"This {name} makes probabilities, and they go to {loss} at {place(stack)}, which "
                f"takes {_LOSSES[loss]}. {effect}",
                source.stack,
                hint,
                node_name=source.name,
                layer=source.layer,
            )

    def _skips_its_softmax(self, event: events.OpRan) -> bool:
        """Paddle's op also returns the probabilities: with `use_softmax=False`, its own input."""
        if event.op.name != "cross_entropy" or len(event.outputs) < 2:
            return False
        given, returned = map(self.reader.norm, (event.tensors[0], event.outputs[0]))
        return math.isclose(given, returned, rel_tol=1e-7)


def _source(node: GraphNode | None, through_negation: bool = False) -> GraphNode | None:
    """The op that made the values which `node` only passes on."""
    if node and through_negation and "scaling" in node.op.roles and node.next:
        node = node.next[0]
    while node and node.next and ("view" in node.op.roles or node.op.name in _KEEPS_PROBABILITIES):
        if len({other.op for other in node.next}) > 1:
            return None
        node = node.next[0]
    return node
