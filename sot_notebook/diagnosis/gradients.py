"""Follows non-finite elements through a backward pass, from node to node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sot_notebook.diagnosis.blame import Step, blame_backward
from sot_notebook.diagnosis.events import Array, Framework, GradNode, Replay, Tensor, reachable
from sot_notebook.diagnosis.origins import (
    Operand,
    Origin,
    Taints,
    add_taint,
    covered,
    mingle,
    nonfinite,
)
from sot_notebook.diagnosis.spread import moved_back
from sot_notebook.diagnosis.values import Values
from sot_notebook.diagnosis.vocabulary import TAME, canonical

if TYPE_CHECKING:
    from sot_notebook.diagnosis.passes import PassRecord, Port, Sources


class Gradients:
    """Keeps, for each gradient of one pass that is not finite, where its elements came from.

    Without `values`, as once a run is spoiled, it keeps only which gradients those are.
    """

    def __init__(self, record: PassRecord, framework: Framework, values: Values | None) -> None:
        self.senders: set[GradNode] = set()
        """The nodes whose gradients were all reported. The others are silent."""
        self.sources: dict[GradNode, Sources] = {}
        self.upstream: Mapping[GradNode, list[GradNode]] = {}
        """For each node, those that send to it. Empty until that is needed."""
        self._record = record
        self._framework = framework
        self._values = values
        self._arriving: dict[Port, Taints] = {}
        self._spoiled: dict[Port, Operand] = {}

    def received(self, port: Port, gradient: Tensor, values: Array) -> None:
        self._spoil(port, values, self._explain_sum(port, gradient, values))

    def hooked(self, port: Port, gradient: Tensor, values: Array | None) -> None:
        """`values` is None if the hook left a finite gradient."""
        before = self._spoiled.pop(port, None)
        self._record.carried.pop(port[0], None)
        if values is not None:
            step = self._step("hook", port[0], gradient, values, [before] if before else [])
            self._spoil(port, values, self._blame_user_code(step, gradient))

    def sent(
        self,
        node: GradNode,
        received: Sequence[Tensor | None],
        target: Port,
        gradient: Tensor,
        replay: Replay | None,
    ) -> None:
        if self._values is None:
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

    def close(self) -> list[GradNode]:
        """Let go of the gradients, and return the nodes that were left with a bad one."""
        spoiled = list({node: None for node, _ in self._spoiled})
        for table in (self._arriving, self._spoiled, self.sources):
            table.clear()
        return spoiled

    def _spoil(self, port: Port, values: Array, taints: Taints) -> None:
        self._spoiled[port] = Operand("grad", values.copy(), taints)
        self._record.carried.setdefault(port[0], []).extend(taints)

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
        calls = {sources: None for node, sources in self.sources.items() if target[0] in node.next}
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
        senders = self.upstream = self.upstream or _senders_by_node(self._record.roots)
        silent = [sender for sender in senders[node] if sender not in self.senders]
        verdicts, carried = {}, {}
        for sender in silent:
            incoming = [operand for port, operand in self._spoiled.items() if port[0] is sender]
            origins = self._origins_at(sender, senders)
            if sender in self.sources:  # What it passed on is accounted for.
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
            origins += self._record.carried.get(current, ())
            if self._record.gradients.get(current) is None:
                origins += (
                    o for port, t in self._arriving.items() if port[0] is current for o in t
                )
                queue += (s for s in senders[current] if s not in self.senders and s not in queue)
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
