"""The `zero-gradient` warning: a parameter's gradient is exactly zero in every step."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, line_of
from sot_notebook.diagnosis.events import GraphNode, PassRecord, reachable
from sot_notebook.diagnosis.training.check import TrainingCheck, grouped
from sot_notebook.diagnosis.training.graph import consumers, received
from sot_notebook.diagnosis.training.records import ENOUGH_STEPS, ParameterHistory
from sot_notebook.support.weak import WeakIdentityMap

_SATURATED = "Its inputs are so large that it is saturated: scale them down, or normalise them."
_ZERO_FACTOR = (
    "The other factor is 0. If both start at 0, neither can leave it: start one at random."
)
_HINTS = {
    "relu": "Its input is below 0 for every sample. Check the bias and the initial weights, or "
    "use a leaky ReLU.",
    "clip": "Every input lies outside its bounds. Start inside them, or use a smooth bound.",
    "softmax": "A softmax over one element is always 1, and a saturated one is flat. Check its "
    "axis, and the size of its inputs.",
    "sigmoid": _SATURATED,
    "tanh": _SATURATED,
    "multiply": _ZERO_FACTOR,
    "matmul": _ZERO_FACTOR,
    "linear": _ZERO_FACTOR,
}


class _Blocker(NamedTuple):
    """The op that got a gradient, and sent none of it on towards some parameters."""

    node: GraphNode
    backward: PassRecord


class GradientAlwaysZero(TrainingCheck):
    """Walks from each such parameter towards the loss, to the first op that got a gradient."""

    kind = "zero-gradient"

    def start(self) -> None:
        self._blockers: WeakIdentityMap[_Blocker] = WeakIdentityMap()
        self._by_hand: list[ParameterHistory] = []
        """Where no optimizer steps, the parameters of the latest pass that had any blocker."""

    def pass_measured(self, event: events.PassMeasured) -> None:
        if (backward := event.backward) is None:
            return
        if not (zeros := [it for it in self.history.reached if it.zero_passes == it.passes]):
            return
        users = consumers(backward)
        found = {it: node for it in zeros if (node := _blocker(it.node, users, backward))}
        causes = {node for it, node in found.items() if not _is_expected(it.node, node, users)}
        for parameter, node in found.items():
            # Behind a dead ReLU, the next layer's weight has a zero input.
            if causes and node not in causes and len(parameter.layout[0]) > 1:
                node = next((it for it in reachable([node]) if it in causes), node)
            if node in causes:
                self._blockers[parameter] = _Blocker(node, backward)
            else:
                self._blockers.discard(parameter)
        self._by_hand = self.history.reached

    def verdicts(self) -> Iterator[Verdict]:
        held = [it for it in self.history.held() if it.steps_reached >= ENOUGH_STEPS]
        if not self.history.latest and any(it.movement.has_changed for it in self._by_hand):
            held = [it for it in reversed(self._by_hand) if it.passes >= ENOUGH_STEPS]
        zeros = [it for it in held if it.zero_passes == it.passes and not it.movement.had_gradient]
        blocked = self.without_rarely_used([it for it in zeros if it in self._blockers])
        for parameters in grouped(blocked, self._line).values():
            if blocker := self._blockers.get(parameters[0]):
                yield self._verdict(*blocker, parameters)

    def _line(self, parameter: ParameterHistory) -> object:
        if (blocker := self._blockers.get(parameter)) is None:
            return None
        stack = blocker.node.stack  # A cell that is run again has code that compares equal.
        return blocker.node.op, self.reader.ops.caller(stack), line_of(stack)

    def _verdict(
        self, node: GraphNode, backward: PassRecord, parameters: list[ParameterHistory]
    ) -> Verdict:
        return self.warning(
            f"The gradient of {self.named(parameters)} was exactly 0 in all "
            f"{parameters[0].passes:,} passes. {node.name} receives a gradient, and passes on only "
            "zeros in that direction.",
            node.stack,
            _HINTS.get(node.op.name, ""),
            parameters,
            backward=backward,
            node=node,
            node_name=node.name,
            layer=node.layer,
            in_compiled_code=node.compiled,
        )


def _blocker(
    leaf: GraphNode, users: Mapping[GraphNode, list[GraphNode]], backward: PassRecord
) -> GraphNode | None:
    queue, seen = [leaf], {leaf}
    for node in queue:
        for user in users.get(node, ()):
            if received(backward, user, users):
                return user
            if user not in seen:
                seen.add(user)
                queue.append(user)
    return None


def _is_expected(
    leaf: GraphNode, blocker: GraphNode, users: Mapping[GraphNode, list[GraphNode]]
) -> bool:
    """Whether the zero arises in the very call that takes the parameter, with no op to blame.

    That is a bias whose terms cancel, a row that is not looked up, or a weight on a zero input.
    """
    if blocker.compiled:  # Any of those may be hidden in it.
        return True
    if "additive" in blocker.op.roles:
        return True
    passes_on = "norm" in blocker.op.name or "conv" in blocker.op.name
    if not (passes_on or blocker.op.roles & {"product", "choice", "linear"}):
        return False
    queue = [leaf]
    for node in queue:
        for user in users.get(node, ()):
            if user is blocker:
                return blocker.op.name != "scale"
            if user.stack == blocker.stack or "view" in user.op.roles or user.op.name == "cast":
                queue.append(user)
    return False
