"""One backward pass: measures each gradient, and follows the non-finite ones from node to node."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from sot_notebook.diagnosis.blame import Step, blame_backward
from sot_notebook.diagnosis.cuts import Trails
from sot_notebook.diagnosis.events import (
    Array,
    Failure,
    Framework,
    GradNode,
    Layout,
    Replay,
    Tensor,
    reachable,
)
from sot_notebook.diagnosis.origins import (
    Operand,
    Origin,
    Taints,
    add_taint,
    covered,
    mingle,
    nonfinite,
)
from sot_notebook.diagnosis.shield import shielded
from sot_notebook.diagnosis.spread import moved_back
from sot_notebook.diagnosis.statistics import Spread, measure, spread_of
from sot_notebook.diagnosis.values import Values
from sot_notebook.diagnosis.vocabulary import TAME, canonical
from sot_notebook.trace.backward import Statistics
from sot_notebook.trace.stacks import RawStack

# Beyond these a float32 sum of squares leaves its range: a vanishing gradient would read as 0.
_SMALLEST_NORM, _LARGEST_NORM = 1e-15, 1e15

Port: TypeAlias = tuple[GradNode, int]
"""A node, and which of its op's outputs a gradient belongs to."""

Sources: TypeAlias = Callable[[Port], Mapping[Port, Array]]
"""Given an operand of a call: for each output, the flat index in that operand from which each
element was taken, or -1."""

Figures: TypeAlias = Statistics | tuple[float, Layout, Spread | None] | None
"""What a node received: an unusual gradient's figures, an ordinary one's, or nothing seen."""


@dataclass(slots=True, eq=False)
class PassRecord:
    """What is kept of a pass. It holds no tensor and no array."""

    number: int
    stack: RawStack
    roots: Sequence[GradNode]
    gradients: dict[GradNode, Figures] = field(default_factory=dict)
    carried: dict[GradNode, list[Origin]] = field(default_factory=dict)
    """For each node that received a non-finite gradient, the origins of that."""
    loss: list[Origin] = field(default_factory=list)
    """The origins of a non-finite loss."""
    harmed: list[GradNode] = field(default_factory=list)
    """The parameters that got a non-finite gradient."""
    cuts: Trails = field(default_factory=dict)
    """The cuts that the loss depends on, other than through a target."""
    failure: Failure | None = None

    def culprits(self) -> list[Origin]:
        """The origins that did harm, earliest first. A bad loss accounts for bad gradients."""
        origins = self.loss or {origin for node in self.harmed for origin in self.carried[node]}
        return sorted(origins, key=lambda origin: origin.order)


class BackwardPass:
    """Takes the events of one pass. Only `received` is required; the others sharpen verdicts."""

    def __init__(
        self,
        record: PassRecord,
        framework: Framework,
        values: Values | None,
        detailed: bool,
        faults: list[Exception],
    ) -> None:
        self.record = record
        self.faults = faults
        self._framework = framework
        self._values = values
        self._detailed = detailed
        self._senders: set[GradNode] = set()
        self._delegates: set[GradNode] = set()
        self._checked: dict[Port, tuple[Tensor, float, Spread | None] | None] = {}
        self._arriving: dict[Port, Taints] = {}
        self._spoiled: dict[Port, Operand] = {}
        self._sources: dict[GradNode, Sources] = {}
        self._upstream: Mapping[GradNode, list[GradNode]] = {}

    @shielded
    def received(self, node: GradNode, gradient: Tensor, output: int = 0) -> None:
        """The sum of all gradients for one output of `node`, or for a parameter, before hooks."""
        if node not in self._upstream:  # The graph has grown, as it does under a checkpoint.
            self._upstream = {}
        port = node, output
        sent = self._checked.pop(port, None)
        if sent is None or sent[0] is not gradient:
            sent = gradient, self._framework.norm(gradient), None
        values = self._measure(node, *sent)
        if values is not None:
            self._spoil(port, values, self._explain_sum(port, gradient, values))

    @shielded
    def hooked(self, node: GradNode, gradient: Tensor, output: int = 0) -> None:
        """A hook replaced, or may have changed, the gradient that `received` reported."""
        port = node, output
        before = self._spoiled.pop(port, None)
        self.record.carried.pop(node, None)
        values = self._measure(node, gradient, self._framework.norm(gradient))
        if values is not None:
            step = self._step("hook", node, gradient, values, [before] if before else [])
            self._spoil(port, values, self._blame_user_code(step, gradient))

    @shielded
    def sent(
        self,
        node: GradNode,
        received: Sequence[Tensor | None],
        target: Port,
        gradient: Tensor,
        replay: Replay | None = None,
        viewed: bool = False,
    ) -> None:
        """`node` turned the gradients that it `received` into one for `target`.

        Report every gradient of a node, or none. `replay` takes the gradients received.
        `viewed`: it has the very elements of the only one received, and so the same figures.
        """
        if node in self._delegates:
            return
        self._senders.add(node)
        figures = self.record.gradients.get(node) if viewed else None
        if isinstance(figures, tuple):
            norm, _, spread = figures
        else:
            norm, spread = self._framework.norm(gradient), None
        # If this stays the only gradient for the target, it need not be checked twice.
        self._checked[target] = None if target in self._checked else (gradient, norm, spread)
        if math.isfinite(norm) or self._values is None:
            return
        values = self._framework.array(gradient)
        if np.isfinite(values).all():
            return
        incoming = [
            self._spoiled.get((node, output)) or Operand("grad", self._framework.array(tensor))
            for output, tensor in enumerate(received)
            if tensor is not None
        ]
        if node.custom:
            step = self._step("PyLayer", node, gradient, values, incoming)
            taints = self._blame_user_code(step, gradient)
        else:
            taints = blame_backward(self._derivative(node, gradient, values, incoming, replay))
        arriving = self._arriving.setdefault(target, {})
        for origin, mask in taints.items():
            add_taint(arriving, origin, mask)

    def ordinary(self, node: GradNode, gradient: Tensor, norm: float) -> bool:
        """Does instead of `received` and `sent`, if it returns True. It is not shielded.

        For a node with no hook whose only gradient has this norm, and which sent finite ones.
        """
        if not _SMALLEST_NORM < norm < _LARGEST_NORM:
            return False
        spread = spread_of(self._framework.array(gradient)) if self._detailed else None
        self.record.gradients[node] = norm, self._framework.layout(gradient), spread
        self._senders.add(node)
        return True

    def delegated(self, node: GradNode, inner: Sequence[GradNode]) -> None:
        """`node` got its gradients from a pass of its own through `inner`, as a checkpoint does."""
        self._delegates.add(node)
        self._senders.discard(node)
        origins = [origin for other in inner for origin in self.record.carried.get(other, ())]
        if origins:
            self.record.carried.setdefault(node, []).extend(origins)

    def moves(self, nodes: Sequence[GradNode], sources: Sources) -> None:
        """The call that made `nodes` only moved elements about, which does instead of `sent`."""
        self._sources.update(dict.fromkeys(nodes, sources))

    def ran(self, node: GradNode) -> None:
        """`node` is known to have run, though its gradient was not seen."""
        self.record.gradients.setdefault(node, None)

    def close(self, results: Sequence[GradNode]) -> None:
        """Note the harm done, and let go of the gradients."""
        spoiled = {node: None for node, _ in self._spoiled}
        self.record.harmed = [node for node in spoiled if node.leaf is not None or node in results]
        for table in (self._checked, self._arriving, self._spoiled, self._sources):
            table.clear()

    def _measure(
        self, node: GradNode, gradient: Tensor, norm: float, spread: Spread | None = None
    ) -> Array | None:
        """Record a gradient's figures. Return its values if any is not finite."""
        layout = self._framework.layout(gradient)
        if _SMALLEST_NORM < norm < _LARGEST_NORM:
            if spread is None and self._detailed:
                spread = spread_of(self._framework.array(gradient))
            self.record.gradients[node] = norm, layout, spread
            return None
        values = self._framework.array(gradient)
        figures = self.record.gradients[node] = measure(values, layout)
        return values if figures.nans or figures.infs else None

    def _spoil(self, port: Port, values: Array, taints: Taints) -> None:
        self._spoiled[port] = Operand("grad", values.copy(), taints)
        self.record.carried.setdefault(port[0], []).extend(taints)

    def _explain_sum(self, port: Port, gradient: Tensor, values: Array) -> Taints:
        if self._values is None:
            return {}
        bad, taints = nonfinite(values), Taints()
        for origin, mask in self._arriving.pop(port, {}).items():
            add_taint(taints, origin, mask & bad if mask.shape == bad.shape else bad)
        for origin, mask in self._moved_to(port, bad.shape).items():
            add_taint(taints, origin, mask & bad)
        rest = bad & ~covered(taints.values(), bad.shape)
        if rest.any():
            unexplained = np.where(rest, values, 0)
            for origin, mask in self._blame_unseen(port[0], gradient, unexplained).items():
                add_taint(taints, origin, mask)
        return taints

    def _moved_to(self, target: Port, shape: tuple[int, ...]) -> Taints:
        """What came back to `target` through the calls that only moved its elements."""
        calls = {sources: None for node, sources in self._sources.items() if target[0] in node.next}
        taints: Taints = {}
        for sources in calls:
            for port, indices in sources(target).items():
                gradient = self._spoiled.get(port)
                for origin, mask in gradient.taints.items() if gradient else ():
                    # A hook may have changed the gradient's shape.
                    fitted = mask if mask.shape == indices.shape else np.ones(indices.shape, bool)
                    add_taint(taints, origin, moved_back(fitted, indices, shape))
        return taints

    def _blame_unseen(self, node: GradNode, gradient: Tensor, values: Array) -> Taints:
        """No reported gradient explains these elements: a silent node sent them, or the sum."""
        senders = self._upstream = self._upstream or _senders_by_node(self.record.roots)
        silent = [sender for sender in senders[node] if sender not in self._senders]
        verdicts, carried = {}, {}
        for sender in silent:
            incoming = [operand for port, operand in self._spoiled.items() if port[0] is sender]
            origins = self._origins_at(sender, senders)
            if sender in self._sources:  # What it passed on is accounted for.
                incoming, origins = [], []
            if origins and not incoming:
                verdicts[sender] = dict.fromkeys(origins, nonfinite(values))
            elif incoming or canonical(sender.op) not in TAME:
                step = self._derivative(sender, gradient, values, incoming, None)
                verdicts[sender] = blame_backward(step)
            if origins:
                carried[sender] = origins
        if len(carried) > 1:
            passed: Taints = {}
            for sender, origins in carried.items():
                for origin in filter(verdicts[sender].__contains__, origins):
                    add_taint(passed, origin, verdicts[sender][origin])
            mingle(passed)
            return passed or verdicts[next(iter(carried))]
        # A hint is given only when the values show its cause, so it is evidence.
        shown = [s for s, taints in verdicts.items() if any(o.singular or o.cause for o in taints)]
        suspects = list(carried) or shown or list(verdicts)
        if len(suspects) == 1:
            return verdicts[suspects[0]]
        taints = blame_backward(self._step("accumulation", node, gradient, values, []))
        return {replace(origin, suspects=tuple(suspects)): mask for origin, mask in taints.items()}

    def _origins_at(
        self, node: GradNode, senders: Mapping[GradNode, list[GradNode]]
    ) -> list[Origin]:
        """The origins of what `node` received, or of what led to it if that was not seen."""
        origins: list[Origin] = []
        queue = [node]
        for current in queue:
            origins += self.record.carried.get(current, ())
            if self.record.gradients.get(current) is None:
                origins += (
                    o for port, t in self._arriving.items() if port[0] is current for o in t
                )
                queue += (s for s in senders[current] if s not in self._senders and s not in queue)
        return origins

    def _blame_user_code(self, step: Step, gradient: Tensor) -> Taints:
        """Blame a hook or a custom derivative, and name the op inside it if that was seen."""
        if self._values is None:
            return {}
        taints = blame_backward(step)
        inner = [o for o in self._values.taints(gradient, step.stack) if o.kind == "made"]
        for origin in taints:
            if inner and origin.node is step.node and origin.phase == step.phase:
                origin.cause, origin.hint = inner[0], inner[0].hint
        return taints

    def _derivative(
        self,
        node: GradNode,
        gradient: Tensor,
        values: Array,
        incoming: Sequence[Operand],
        replay: Replay | None,
    ) -> Step:
        assert self._values is not None
        step = self._step("derivative", node, gradient, values, incoming)
        operands = self._values.operands_of(node)
        return replace(step, op=canonical(node.op), operands=operands, replay=replay)

    def _step(
        self, phase: str, node: GradNode, gradient: Tensor, values: Array, given: Sequence[Operand]
    ) -> Step:
        dtype = self._framework.layout(gradient)[1]
        return Step(phase, "", node.stack, node, values, dtype, gradients=given)


def _senders_by_node(roots: Sequence[GradNode]) -> Mapping[GradNode, list[GradNode]]:
    senders = defaultdict(list)
    for sender in reachable(roots):
        for node in dict.fromkeys(sender.next):
            senders[node].append(sender)
    return senders
