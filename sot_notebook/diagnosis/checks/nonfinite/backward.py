"""Follows non-finite elements through one backward pass, from node to node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.events import Array, GraphNode, Port, Tensor
from sot_notebook.diagnosis.ops import NO_OP
from sot_notebook.support.graphs import breadth_first

from .blame import blame_backward
from .forward import ForwardTracer
from .origins import Computation, Operand, Origin, Taints
from .taints import add_taint, mark_ambiguous, nonfinite, unexplained


class BackwardTracer:
    """Keeps, for each gradient of a pass that is not finite, where its elements came from.

    Without `traces_origins`, which is slow, it keeps only which gradients those are. That is also
    enough where `loss` holds the origins of a non-finite loss, since those account for them all.
    """

    def __init__(
        self,
        record: events.PassRecord,
        forward: ForwardTracer,
        loss: list[Origin],
        traces_origins: bool,
    ) -> None:
        self.record = record
        self.loss = loss
        self.origins: dict[GraphNode, list[Origin]] = {}
        """For each node that received a non-finite gradient, the origins of that."""
        self.harmed: list[GraphNode] = []
        """The parameters and results of `grad()` that ended with a non-finite gradient."""
        self._forward = forward
        self._reader = forward.reader
        self._traces_origins = traces_origins and not loss
        self._sent: dict[Port, Taints] = defaultdict(dict)
        self._received: dict[GraphNode, dict[int, Operand]] = defaultdict(dict)
        self._senders: dict[GraphNode, list[GraphNode]] = {}

    def culprits(self) -> list[Origin]:
        """The origins that did harm, earliest first. A bad loss accounts for bad gradients."""
        origins = self.loss or {origin for node in self.harmed for origin in self.origins[node]}
        return sorted(origins, key=lambda origin: origin.order)

    def received(self, event: events.NonFiniteReceived) -> None:
        values = self._reader.array(event.gradient)
        taints = (
            self._explain_sum(event.port, event.gradient, values) if self._traces_origins else {}
        )
        self._keep(event.port, values, taints)

    def hooked(self, event: events.GradientHooked) -> None:
        node, output = event.port
        before = self._received[node].pop(output, None)
        self.origins[node] = [o for other in self._received[node].values() for o in other.taints]
        if not event.is_finite:
            values = self._reader.array(event.gradient)
            step = self._computation(
                "hook", node, event.gradient, values, [before] if before else []
            )
            self._keep(event.port, values, self._blame_user_code(step, event.gradient))

    def sent(self, event: events.NonFiniteSent) -> None:
        node, gradient = event.node, event.gradient
        if not self._traces_origins or np.isfinite(values := self._reader.array(gradient)).all():
            return
        if event.sources is not None and (whole := self._received[node].get(0)):
            # A replay for each of a wide op's operands would take quadratic time.
            sources = event.sources()
            for origin, mask in whole.taints.items():
                add_taint(self._sent[event.target], origin, np.asarray(mask.flat[sources]))
            return
        incoming = [
            self._received[node].get(output) or Operand("grad", self._reader.array(tensor), {})
            for output, tensor in enumerate(event.received)
            if tensor is not None
        ]
        step = self._computation(
            "PyLayer" if node.custom else "derivative", node, gradient, values, incoming
        )
        if node.custom:
            taints = self._blame_user_code(step, gradient)
        else:
            taints = blame_backward(step._replace(replay=event.replay))
        for origin, mask in taints.items():
            if origin.stack is node.stack and origin.phase == "derivative":
                self._forward.rows.place(origin, mask, node, None)
            add_taint(self._sent[event.target], origin, mask)

    def ran_nested_pass(self, event: events.NestedPassRan) -> None:
        for inner in filter(self.origins.__contains__, event.inner):
            self.origins.setdefault(event.node, []).extend(self.origins[inner])

    def finish(self, results: Sequence[GraphNode]) -> None:
        """Note the harm done, and let go of the gradients."""
        bad = (node for node, gradients in self._received.items() if gradients)
        self.harmed = [node for node in bad if node.parameter or node in results]
        self._sent, self._received, self._senders = {}, {}, {}

    def _keep(self, port: Port, values: Array, taints: Taints) -> None:
        self._received[port[0]][port[1]] = Operand("grad", values.copy(), taints)
        self.origins.setdefault(port[0], []).extend(taints)

    def _explain_sum(self, port: Port, gradient: Tensor, values: Array) -> Taints:
        bad, taints = nonfinite(values), Taints()
        for origin, mask in self._sent.pop(port, {}).items():
            add_taint(taints, origin, mask & bad if mask.shape == bad.shape else bad)
        silent = self._silent_senders(port[0])
        moved = {sender: self._reader.element_sources(sender, port) for sender in silent}
        for sources in filter(None, moved.values()):
            for (node, output), indices in sources.items():
                if given := self._received[node].get(output):
                    for origin, mask in given.taints.items():
                        add_taint(taints, origin, _moved_back(mask, indices, bad.shape) & bad)
        if (rest := unexplained(values, taints)).any():
            others = [sender for sender in silent if moved[sender] is None]
            unseen = self._blame_silent(port[0], others, gradient, np.where(rest, values, 0))
            for origin, mask in unseen.items():
                add_taint(taints, origin, mask)
        return taints

    def _silent_senders(self, node: GraphNode) -> list[GraphNode]:
        """The nodes that send to `node` and whose outgoing gradients were not seen."""
        if node not in self._senders:  # A graph can grow while it runs, as under a checkpoint.
            self._senders = {each: [] for each in (node, *events.reachable(self.record.roots))}
            for sender in self._senders:
                for target in dict.fromkeys(sender.next):
                    self._senders.get(target, []).append(sender)
        return [sender for sender in self._senders[node] if sender not in self.record.known_senders]

    def _blame_silent(
        self, node: GraphNode, senders: Iterable[GraphNode], gradient: Tensor, values: Array
    ) -> Taints:
        """No reported gradient explains these elements: one of `senders` made them, or the sum."""
        blamed, carried = {}, {}  # By sender: its verdict, and the origins of what it was given.
        for sender in senders:
            incoming = list(self._received[sender].values())
            if origins := self._origins_at(sender):
                carried[sender] = origins
            if origins and not incoming:
                blamed[sender] = dict.fromkeys(origins, nonfinite(values))
            elif incoming or "bounded slope" not in sender.op.roles:
                step = self._computation("derivative", sender, gradient, values, incoming)
                blamed[sender] = blame_backward(step)
        if len(carried) > 1:
            passed: Taints = {}
            for sender, origins in carried.items():
                for origin in filter(blamed[sender].__contains__, origins):
                    add_taint(passed, origin, blamed[sender][origin])
            return mark_ambiguous(passed) or blamed[next(iter(carried))]
        proven = [
            s for s, taints in blamed.items() if any(o.singularity or o.cause for o in taints)
        ]
        suspects = list(carried) or proven or list(blamed)
        if len(suspects) == 1:
            return blamed[suspects[0]]
        taints = blame_backward(self._computation("accumulation", node, gradient, values, []))
        return {replace(origin, suspects=suspects): mask for origin, mask in taints.items()}

    def _origins_at(self, start: GraphNode) -> list[Origin]:
        """The origins of what a node received, or of what led to it if that was not seen."""
        seen, origins = self.record.gradients.get, list[Origin]()
        for node in breadth_first([start], lambda it: () if seen(it) else self._silent_senders(it)):
            origins += self.origins.get(node, ())
            if not seen(node):
                origins += (o for port, sent in self._sent.items() if port[0] is node for o in sent)
        return origins

    def _blame_user_code(self, step: Computation, gradient: Tensor) -> Taints:
        """Blame a hook or a custom derivative, and name the op inside it if that was seen."""
        if not self._traces_origins:
            return {}
        taints = blame_backward(step)
        inner = [o for o in self._forward.explain(gradient, step.stack) if o.kind == "made"]
        for origin in taints if inner else ():
            if origin.node and origin.node.reference() is step.node and origin.phase == step.phase:
                origin.cause, origin.hint = inner[0], inner[0].hint
        return taints

    def _computation(
        self, phase: str, node: GraphNode, gradient: Tensor, values: Array, given: Sequence[Operand]
    ) -> Computation:
        is_derivative = phase == "derivative"
        op = node.op if is_derivative else NO_OP
        operands = self._forward.operands_of(node) if is_derivative else ()
        # A parameter has no forward line, so a hook on it is blamed where it was put on.
        stack = node.stack or (node.hooked_at if phase == "hook" else None) or []
        step = self._forward.computation(op, stack, node, gradient, values)
        return step._replace(phase=phase, operands=operands, gradients=given)


def _moved_back(mask: Array, sources: Array, shape: tuple[int, ...]) -> Array:
    """The elements of an operand that an op put at `mask`. `sources` are flat indices, or -1."""
    taken = np.zeros(shape, bool)
    # A hook may have changed the gradient's shape.
    taken.flat[sources[(mask if mask.shape == sources.shape else True) & (sources >= 0)]] = True
    return taken
