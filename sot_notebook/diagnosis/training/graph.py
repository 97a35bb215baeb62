"""Reads the graph of an observed pass in the direction of the forward pass."""

from collections.abc import Mapping

from sot_notebook.diagnosis.events import GraphNode, PassRecord, reachable


def consumers(backward: PassRecord) -> dict[GraphNode, list[GraphNode]]:
    """For each node, those that send it gradients: the ops that used its result."""
    found: dict[GraphNode, list[GraphNode]] = {root: [] for root in backward.roots}
    for node in reachable(backward.roots):
        for target in dict.fromkeys(node.next):
            found.setdefault(target, []).append(node)
    return found


def received(
    backward: PassRecord, node: GraphNode, users: Mapping[GraphNode, list[GraphNode]]
) -> float | None:
    """The norm of the gradient that a node received, if that was seen."""
    figures, senders = backward.gradients.get(node), users.get(node, ())
    # The product inside a linear layer may be unseen. Adding the bias passes its gradient on.
    if figures is None and len(senders) == 1 and "additive" in senders[0].op.roles:
        figures = backward.gradients.get(senders[0])
    return figures.norm if figures else None
