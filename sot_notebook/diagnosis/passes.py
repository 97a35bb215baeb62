"""One backward pass: takes its events, and measures each gradient."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from sot_notebook.diagnosis.events import (
    Array,
    Failure,
    Framework,
    GradNode,
    Layout,
    Replay,
    Tensor,
)
from sot_notebook.diagnosis.gradients import Gradients
from sot_notebook.diagnosis.origins import (
    Origin,
)
from sot_notebook.diagnosis.shield import shielded
from sot_notebook.diagnosis.statistics import Spread, measure, spread_of
from sot_notebook.diagnosis.trails import Trails
from sot_notebook.diagnosis.values import Values
from sot_notebook.support.frames import RawStack
from sot_notebook.trace.backward import Statistics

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
        self._gradients = Gradients(record, framework, values)
        self._detailed = detailed
        self._delegates: set[GradNode] = set()
        self._checked: dict[Port, tuple[Tensor, float, Spread | None] | None] = {}

    @shielded
    def received(self, node: GradNode, gradient: Tensor, output: int = 0) -> None:
        """The sum of all gradients for one output of `node`, or for a parameter, before hooks."""
        # A graph can grow while it runs, as it does under a checkpoint.
        if node not in self._gradients.upstream:
            self._gradients.upstream = {}
        port = node, output
        sent = self._checked.pop(port, None)
        if sent is None or sent[0] is not gradient:
            sent = gradient, self._framework.norm(gradient), None
        values = self._measure(node, *sent)
        if values is not None:
            self._gradients.received(port, gradient, values)

    @shielded
    def hooked(self, node: GradNode, gradient: Tensor, output: int = 0) -> None:
        """A hook replaced, or may have changed, the gradient that `received` reported."""
        values = self._measure(node, gradient, self._framework.norm(gradient))
        self._gradients.hooked((node, output), gradient, values)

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
        self._gradients.senders.add(node)
        figures = self.record.gradients.get(node) if viewed else None
        if isinstance(figures, tuple):
            norm, _, spread = figures
        else:
            norm, spread = self._framework.norm(gradient), None
        # If this stays the only gradient for the target, it need not be checked twice.
        self._checked[target] = None if target in self._checked else (gradient, norm, spread)
        if not math.isfinite(norm):
            self._gradients.sent(node, received, target, gradient, replay)

    def ordinary(self, node: GradNode, gradient: Tensor, norm: float) -> bool:
        """Does instead of `received` and `sent`, if it returns True. It is not shielded.

        For a node with no hook whose only gradient has this norm, and which sent finite ones.
        """
        if not _SMALLEST_NORM < norm < _LARGEST_NORM:
            return False
        spread = spread_of(self._framework.array(gradient)) if self._detailed else None
        self.record.gradients[node] = norm, self._framework.layout(gradient), spread
        self._gradients.senders.add(node)
        return True

    def delegated(self, node: GradNode, inner: Sequence[GradNode]) -> None:
        """`node` got its gradients from a pass of its own through `inner`, as a checkpoint does."""
        self._delegates.add(node)
        self._gradients.senders.discard(node)
        origins = [origin for other in inner for origin in self.record.carried.get(other, ())]
        if origins:
            self.record.carried.setdefault(node, []).extend(origins)

    def moves(self, nodes: Sequence[GradNode], sources: Sources) -> None:
        """The call that made `nodes` only moved elements about, which does instead of `sent`."""
        self._gradients.sources.update(dict.fromkeys(nodes, sources))

    def ran(self, node: GradNode) -> None:
        """`node` is known to have run, though its gradient was not seen."""
        self.record.gradients.setdefault(node, None)

    def close(self, results: Sequence[GradNode]) -> None:
        """Note the harm done, and let go of the gradients."""
        spoiled = self._gradients.close()
        self.record.harmed = [node for node in spoiled if node.leaf is not None or node in results]
        self._checked.clear()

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
