"""The `vanishing` warning: early layers get gradients many orders of magnitude below late ones."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict
from sot_notebook.diagnosis.events import GraphNode, PassRecord
from sot_notebook.diagnosis.training.check import TrainingCheck
from sot_notebook.diagnosis.training.graph import consumers, received
from sot_notebook.diagnosis.training.records import ENOUGH_STEPS, ParameterHistory
from sot_notebook.support.frames import stack_key

_TINY = 1e-6
"""About the precision of float32: a step of this share of another is lost beside it."""
_MOST_DECLINES = 16
_SQUASHING = "Use ReLU or GELU, residual connections or normalisation."
_HINTS = {
    "sigmoid": f"The slope of a sigmoid is at most 0.25. {_SQUASHING}",
    "tanh": f"The slope of tanh is near 0 for large inputs. {_SQUASHING}",
    **dict.fromkeys(
        ("linear", "matmul", "convolution", "conv2d"),
        "The weights are too small for this depth. Use Kaiming or Xavier initialisation, residual "
        "connections or normalisation.",
    ),
}


@dataclass(slots=True)
class _Decline:
    """The gradient shrinks on its way from `late` to `early`, most of all in ops like `node`."""

    early: list[ParameterHistory]
    first_layer: list[ParameterHistory]
    late: ParameterHistory
    norms: tuple[float, float]
    node: GraphNode
    uses: int
    orders: float
    backward: PassRecord

    @property
    def has_ended(self) -> bool:
        # The last layer's gradient may fall too, once it has fitted what it can alone.
        return max(it.norm for it in self.first_layer) > 10 * _TINY * self.late.largest_norm


class GradientsVanish(TrainingCheck):
    """Finds the decline in the first pass that reaches a model, and withdraws it if it ends."""

    kind = "vanishing"

    def start(self) -> None:
        self._declines: dict[object, _Decline] = {}
        """The gradients that are vanishing, by the stack of the op to blame."""

    def pass_measured(self, event: events.PassMeasured) -> None:
        reached = self.history.reached
        if self._declines:
            self._declines = {key: it for key, it in self._declines.items() if not it.has_ended}
        if event.backward is None or not reached or any(it.passes > 1 for it in reached):
            return
        if decline := _find_decline(event.backward, reached):
            others = [*self._declines.items()][-_MOST_DECLINES:]
            self._declines = dict([*others, (stack_key(decline.node.stack), decline)])

    def verdicts(self) -> Iterator[Verdict]:
        for decline in self._declines.values():
            yield from self._warning(decline)

    def _warning(self, decline: _Decline) -> Iterator[Verdict]:
        first, node, (small, large) = decline.early[0], decline.node, decline.norms
        is_trained = (
            first.steps_reached if self.history.latest else decline.late.movement.has_changed
        )
        if first.passes < ENOUGH_STEPS or not is_trained:
            return
        calls = f"Its {decline.uses:,} calls take" if decline.uses > 1 else "It takes"
        yield self.warning(
            f"The gradient of {self.names.of(first.node)} has a norm of {small:.2g}, beside "
            f"{large:.2g} for {self.names.of(decline.late.node)}, and did not recover in "
            f"{first.passes:,} passes. {node.name} shrinks it most. {calls} away "
            f"{decline.orders:.0f} orders of magnitude.",
            node.stack,
            _HINTS.get(node.op.name, ""),
            decline.early,
            backward=decline.backward,
            node=node,
            node_name=node.name,
            layer=node.layer,
        )


def _find_decline(backward: PassRecord, reached: Sequence[ParameterHistory]) -> _Decline | None:
    late = max(reached, key=lambda it: it.norm)
    small = {it.node: it for it in reversed(reached) if it.norm < _TINY * late.norm}
    if not small or not math.isfinite(late.norm):
        return None
    users = consumers(backward)
    depths = _depths(backward, users)
    first = max(reached, key=lambda it: depths.get(it.node, 0))
    if first.node not in small:
        return None
    path = _strongest_path(first.node, users, backward)
    norms = [norm for _, norm in path]
    # Only a gradient that is small before it gets to the parameter has vanished on the way.
    if len(path) < 2 or norms[0] > _TINY * max(norms):
        return None
    orders: dict[object, float] = defaultdict(float)
    alike: dict[object, list[GraphNode]] = {}
    for (_, sent), (node, given) in pairwise(path):
        key: object = node.op, *node.stack[:1]
        orders[key] += math.log10(given / sent)
        alike.setdefault(key, []).append(node)
    key, lost = max(orders.items(), key=lambda item: item[1])
    if len(alike[key]) == 1 and _takes_parameter(alike[key][0]):
        return None  # A gate or an adapter that starts near zero, and will grow.
    on_path = {node for node, _ in path[:3]}
    first_layer = [first, *(it for node, it in small.items() if on_path.intersection(users[node]))]
    early = [*dict.fromkeys([first, *small.values()])]
    figures = first.norm, late.norm
    return _Decline(
        early, first_layer, late, figures, alike[key][0], len(alike[key]), lost, backward
    )


def _depths(
    backward: PassRecord, users: Mapping[GraphNode, list[GraphNode]]
) -> dict[GraphNode, int]:
    """The length of the longest way from the loss to each node."""
    waiting = {node: len(senders) for node, senders in users.items()}
    queue = [root for root in backward.roots if not waiting[root]]
    depths = dict.fromkeys(queue, 0)
    for node in queue:
        for target in dict.fromkeys(node.next):
            depths[target] = max(depths.get(target, 0), depths[node] + 1)
            waiting[target] -= 1
            if not waiting[target]:
                queue.append(target)
    return depths


def _strongest_path(
    leaf: GraphNode, users: Mapping[GraphNode, list[GraphNode]], backward: PassRecord
) -> list[tuple[GraphNode, float]]:
    """The ops from a parameter to the loss that got a gradient above 0, with its norm."""
    path, node = [], leaf
    while senders := users.get(node):
        node = max(senders, key=lambda sender: received(backward, sender, users) or 0.0)
        if norm := received(backward, node, users):
            path.append((node, norm))
    return path


def _takes_parameter(node: GraphNode) -> bool:
    inputs = (it.next[0] if len(it.next) == 1 and _only_moves(it) else it for it in node.next)
    return any(it.parameter is not None for it in inputs)


def _only_moves(node: GraphNode) -> bool:
    return "view" in node.op.roles or node.op.name in ("cast", "matmul")
