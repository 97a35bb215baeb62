"""Keeps track of the backward pass that is running, and of how it ends."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import get_ident
from typing import Literal, TypeAlias

from sot_notebook.diagnosis.events import GraphNode, NodeFailure, Tensor, reachable
from sot_notebook.diagnosis.monitor import Monitor, PassMonitor
from sot_notebook.producers import post_mortem
from sot_notebook.producers.autograd.reader import FrameworkReader
from sot_notebook.support.frames import RawStack
from sot_notebook.support.patches import Watching

CAPABILITY = "Gradients"
_UNOBSERVED = (
    "Part of the graph was built before this run or in another thread, so its forward lines were "
    "not observed. Run the forward pass under the magic too."
)

Stage: TypeAlias = Literal["hook", "derivative", "between"]
_NOWHERE: tuple[None, Stage] = None, "between"


@dataclass(slots=True, eq=False)
class RunningPass:
    """One call of `backward()` or `grad()` that has not returned."""

    monitor: PassMonitor
    roots: list[GraphNode]
    stack: RawStack
    outer: "RunningPass | None"
    entered: dict[GraphNode, Sequence[Tensor | None]] = field(default_factory=dict)
    """The nodes that gradients have got to. A thread's latest has the gradients it was given."""
    places: dict[int, tuple[GraphNode, Stage]] = field(default_factory=dict)
    """By thread, its latest node and what that is doing. Each device has a thread of its own."""
    failure: NodeFailure | None = None

    @property
    def node(self) -> GraphNode | None:
        return self.places.get(get_ident(), _NOWHERE)[0]

    @property
    def stage(self) -> Stage:
        return self.places.get(get_ident(), _NOWHERE)[1]

    @stage.setter
    def stage(self, stage: Stage) -> None:
        if (node := self.node) is not None:
            self.places[get_ident()] = node, stage

    def enter(self, node: GraphNode, received: Sequence[Tensor | None] = ()) -> None:
        if (previous := self.node) is not None:
            self.entered[previous] = ()
        self.entered.pop(node, None)
        self.entered[node] = received
        self.places[get_ident()] = node, "derivative"


class PassStack:
    """The running passes. One inside a node, as checkpointing makes, is reported as part of it."""

    def __init__(self, reader: FrameworkReader, monitor: Monitor, note: Callable[[str], None]):
        self.note = note
        self.is_half_observed = False
        """Whether observation became full again after the next pass's graph was begun."""
        self._open: list[RunningPass] = []
        self._reader = reader
        self._monitor = monitor
        self._is_unfollowed = False
        self.explains_faults, self.needs_gradient = monitor.explains_faults, monitor.needs_gradient

    @property
    def follows_ops(self) -> bool:
        return self._monitor.follows_ops

    @property
    def running(self) -> RunningPass | None:
        """The innermost pass that this thread is working for."""
        return self._open[-1] if self._open else None

    def start(self, tensors: Sequence[Tensor], gradients: Sequence[Tensor | None]) -> RunningPass:
        stack, outer, is_readable = (
            self._reader.calling_stack(),
            self.running,
            self._reader.is_readable,
        )
        pairs = itertools.zip_longest(map(self._reader.node, tensors), gradients)
        seeds = [(node, gradient) for node, gradient in pairs if node is not None]
        roots = [node for node, _ in seeds]
        if outer is None or (host := outer.node) is None:
            monitor = self._monitor.start_pass(stack, roots, [*filter(is_readable, tensors)])
            running = RunningPass(monitor, roots, stack, None)
        else:
            host.next = [*host.next, *roots]
            for root, gradient in seeds:
                if gradient is not None and is_readable(gradient):
                    outer.monitor.sent(host, outer.entered[host], (root, 0), gradient)
            running = RunningPass(outer.monitor, roots, stack, outer)
        self._open.append(running)
        return running

    def leave(self, running: RunningPass) -> None:
        """The framework has returned from this pass."""
        self._open = [other for other in self._open if other is not running]

    def unfollowed(self, tensors: Sequence[Tensor]) -> Watching:
        """Watches a pass while no check follows ops: only its start and its end are reported."""
        if self._is_unfollowed or self._monitor.is_paused:
            return
        roots = [*filter(self._reader.is_readable, tensors)]
        monitor = self._monitor.start_pass(self._reader.calling_stack(), [], roots)
        try:
            self._is_unfollowed = True
            yield
        finally:
            self._is_unfollowed = False
        monitor.finish()

    def finish(
        self,
        running: RunningPass,
        error: BaseException | None,
        results: Sequence[GraphNode],
        retained: bool,
    ) -> None:
        """`results` are the nodes that `grad()` was asked about."""
        self.leave(running)
        nodes = reachable(running.roots)
        has_gaps = any(not node.stack and not node.parameter for node in nodes)
        if has_gaps and not (self._monitor.guard.has_failed or self.is_half_observed):
            self.note(_UNOBSERVED + self._reader.other_gaps)
        self.is_half_observed &= running.outer is not None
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
