"""Keeps track of the backward pass that is running, and of how it ends."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sot_notebook.diagnosis.events import GraphNode, NodeFailure, Tensor, reachable
from sot_notebook.diagnosis.monitor import Monitor, PassMonitor
from sot_notebook.producers import post_mortem
from sot_notebook.producers.autograd.reader import FrameworkReader
from sot_notebook.support.frames import RawStack, calling_stack

_UNOBSERVED = (
    "Part of the graph was built before this run or in another thread, so its forward lines were "
    "not observed. Run the forward pass under the magic too."
)


@dataclass(slots=True, eq=False)
class RunningPass:
    """One call of `backward()` or `grad()` that has not returned."""

    monitor: PassMonitor
    roots: list[GraphNode]
    stack: RawStack
    outer: "RunningPass | None"
    entered: dict[GraphNode, Sequence[Tensor | None]] = field(default_factory=dict)
    """The nodes that gradients have got to. The latest has the gradients that it was given."""
    stage: Literal["hook", "derivative", "between"] = "between"
    """What the latest of them is doing."""
    failure: NodeFailure | None = None

    @property
    def node(self) -> GraphNode | None:
        return next(reversed(self.entered), None)

    def enter(self, node: GraphNode, received: Sequence[Tensor | None] = ()) -> None:
        if (previous := self.node) is not None:
            self.entered[previous] = ()
        self.entered.pop(node, None)
        self.entered[node] = received
        self.stage = "derivative"


class PassStack:
    """The running passes. One inside a node, as checkpointing makes, is reported as part of it."""

    def __init__(self, reader: FrameworkReader, monitor: Monitor, note: Callable[[str], None]):
        self.note = note
        self.running: RunningPass | None = None
        self._reader = reader
        self._monitor = monitor

    def start(self, tensors: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> RunningPass:
        stack, outer, is_readable = calling_stack(), self.running, self._reader.is_readable
        pairs = itertools.zip_longest(map(self._reader.node, tensors), gradients)
        seeds = [(node, gradient) for node, gradient in pairs if node is not None]
        roots = [node for node, _ in seeds]
        if outer is None or (host := outer.node) is None:
            monitor = self._monitor.start_pass(stack, roots, [*filter(is_readable, tensors)])
            self.running = RunningPass(monitor, roots, stack, None)
        else:
            host.next = [*host.next, *roots]
            for root, gradient in seeds:
                if gradient is not None and is_readable(gradient):
                    outer.monitor.sent(host, outer.entered[host], (root, 0), gradient)
            self.running = RunningPass(outer.monitor, roots, stack, outer)
        return self.running

    def finish(
        self,
        running: RunningPass,
        error: BaseException | None,
        results: Sequence[GraphNode],
        retained: bool,
    ) -> None:
        """`results` are the nodes that `grad()` was asked about."""
        self.running, nodes = running.outer, reachable(running.roots)
        has_gaps = any(not node.stack and not node.parameter for node in nodes)
        if has_gaps and not self._monitor.guard.has_failed:
            self.note(_UNOBSERVED)
        for node in nodes if error is None and not results else running.entered:
            if node.parameter is None:
                running.monitor.ran(node)
                node.freed_by = node.freed_by or (None if retained else running.stack)
        running.entered.clear()
        failure = running.failure if isinstance(error, Exception) else None
        if running.outer is None:
            running.monitor.finish(failure, results)
            if error is not None and failure is not None:
                post_mortem.remember(error, self._reader, running.monitor.record)
        else:
            running.outer.failure = failure
            if (host := running.outer.node) is not None:
                running.monitor.ran_nested_pass(host, nodes)
