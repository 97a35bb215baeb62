"""Keeps track of the backward pass that is running, and of how it ends."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from sot_notebook.diagnosis import BackwardPass, Diagnoser, Failure, Monitor
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.producers.autograd import postmortem
from sot_notebook.producers.autograd.attachment import calling_stack
from sot_notebook.producers.autograd.nodes import Node, graph
from sot_notebook.producers.autograd.reader import Reader
from sot_notebook.producers.autograd.unseen import Unseen
from sot_notebook.support.frames import RawStack

_UNOBSERVED = (
    "Part of the graph was built before this run or in another thread, so its forward lines were "
    "not observed. Run the forward pass under the magic too."
)


@dataclass(slots=True, eq=False)
class Running:
    """One call of `backward()` or `grad()`."""

    events: BackwardPass
    roots: list[Node]
    stack: RawStack
    outer: "Running | None"
    entered: dict[Node, Sequence[Tensor | None]] = field(default_factory=dict)
    """The nodes that gradients have got to. The latest has the gradients that it was given."""
    stage: Literal["hook", "derivative", "between"] = "between"
    """What the latest of them is doing."""
    failure: Failure | None = None

    @property
    def node(self) -> Node | None:
        return next(reversed(self.entered), None)

    def enter(self, node: Node, received: Sequence[Tensor | None] = ()) -> None:
        if (previous := self.node) is not None:
            self.entered[previous] = ()
        self.entered.pop(node, None)
        self.entered[node] = received
        self.stage = "derivative"


class Passes:
    def __init__(self, diagnoser: Diagnoser, reader: Reader, monitor: Monitor) -> None:
        self._producer = diagnoser.producer
        self._reader = reader
        self._monitor = monitor
        self._note = diagnoser.note
        self.unseen = Unseen(reader, diagnoser.note)
        self.look_closer: Callable[[PassRecord, bool], None] = lambda record, retained: None
        """Called when a pass has ended, to sharpen its verdicts."""
        self.running: Running | None = None

    def start(self, tensors: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> Running:
        """A pass inside a node, as checkpointing makes, is reported as part of that node."""
        stack, outer = calling_stack(), self.running
        pairs = itertools.zip_longest(map(self._reader.node, tensors), gradients)
        seeds = [(node, gradient) for node, gradient in pairs if node is not None]
        roots = [node for node, _ in seeds]
        if outer is None or (host := outer.node) is None:
            events = self._monitor.backward([*filter(self._reader.is_readable, tensors)], stack)
            self.running = Running(events, roots, stack, None)
        else:
            host.next = [*host.next, *roots]
            for root, gradient in seeds:
                if gradient is not None and self._reader.is_readable(gradient):
                    outer.events.sent(host, outer.entered[host], (root, 0), gradient)
            self.running = Running(outer.events, roots, stack, outer)
        return self.running

    def finish(
        self,
        running: Running,
        error: BaseException | None,
        results: Sequence[Node],
        retained: bool,
    ) -> None:
        """`results` are the nodes that `grad()` was asked about."""
        self.running = running.outer
        nodes = graph(running.roots)
        if any(not node.stack and node.op for node in nodes) and not self._monitor.faults:
            self._note(_UNOBSERVED)
        complete = error is None and not results
        for node in nodes if complete else running.entered:
            if node.leaf is None:
                running.events.ran(node)
                node.freed_by = node.freed_by or (None if retained else running.stack)
        running.entered.clear()
        failure = running.failure if isinstance(error, Exception) else None
        if running.outer is not None:
            running.outer.failure = failure
            if (host := running.outer.node) is not None:
                running.events.delegated(host, nodes)
            return
        self._monitor.finished(running.events, failure, results)
        self.look_closer(running.events.record, retained)
        self.unseen.blamed(running.events.record)
        if error is not None and failure is not None:
            postmortem.remember(error, self._producer, running.events.record)
