"""One backward pass."""

import heapq
from collections.abc import Collection, Sequence

from sot_notebook.engine.autograd import failures
from sot_notebook.engine.core.devices import CPU
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.nodes import (
    AccumulationNode,
    Edge,
    Gradients,
    GradNode,
    OpNode,
    Phase,
    reachable,
)
from sot_notebook.engine.core.state import state, swap_amp, swap_grad_enabled
from sot_notebook.engine.core.tensor import Pending, Region, Tensor, describe
from sot_notebook.engine.core.writes import overwrite
from sot_notebook.engine.ops.arithmetic import add, assign, cast
from sot_notebook.engine.ops.reductions import sum_to
from sot_notebook.support.frames import RawStack


class Backward:
    """Sends gradients from `roots` to the leaves or, for `grad()`, to `targets`."""

    def __init__(
        self,
        roots: Sequence[Tensor],
        stack: RawStack,
        *,
        retain_graph: bool,
        create_graph: bool = False,
        targets: Collection[Edge] | None = None,
        blocked: Collection[Edge] = (),
    ) -> None:
        self.roots = roots
        """What is being differentiated. One whose `stop_gradient` is set sends nothing."""
        self.stack = stack
        self.retain_graph = retain_graph
        self.create_graph = create_graph
        self.targets = targets
        self.results: dict[Edge, Tensor] = {}
        """The gradients that arrived at `targets`."""
        self.root_nodes = [root._edge[0] for root in roots if root._edge is not None]
        self._routes = None if targets is None else self._find_routes(targets, blocked)
        self._pending: Pending = {}
        self._ready: list[tuple[int, GradNode]] = []
        self._phase: Phase = "derivative"

    def nodes(self) -> list[GradNode]:
        """The graph behind the roots, in forward order."""
        return reachable(self.root_nodes)

    def run(self, seeds: Sequence[Tensor]) -> None:
        modes = (
            state.grad_switch,
            swap_grad_enabled(self.create_graph),
            swap_amp(None),
            state.deriving,
        )
        try:
            if installed:
                notify("backward_started", self)
            state.deriving = True
            for root, seed in zip(self.roots, seeds, strict=True):
                if root._edge is not None:
                    seed._shared()  # So that no leaf takes it for its own.
                    self._send(root._edge, conform(seed, root._edge))
            self._visit_all()
        finally:
            state.grad_switch, state.grad_enabled, state.amp, state.deriving = modes
            self._pending.clear()
            if installed:
                notify("backward_finished", self)

    def _visit_all(self) -> None:
        """Visit every node, the latest first.

        By a node's turn, all that consumed its outputs have sent their share.
        """
        ready, pending = self._ready, self._pending
        while ready:
            node = heapq.heappop(ready)[1]
            if node.region is not None and node in pending:
                self._visit_region(node.region)
            received = pending.pop(node, None)
            if received is None:
                continue  # A plan has taken its gradient.
            try:
                self._visit(node, received)
            except Exception as error:
                failures.record(self.root_nodes, self.stack, node, self._phase, error)
                raise

    def _visit_region(self, region: Region) -> None:
        """Run a region's backward plan, or else expand it so that its nodes are visited."""
        if installed or self.create_graph:
            region.expand("an observer was watching" if installed else "create_graph was set")
            return
        sent = region.backward(self._pending, None if self.retain_graph else self.stack)
        for (node, index), gradient in sent or ():
            self._slots(node)[index] = gradient

    def _find_routes(
        self, targets: Collection[Edge], blocked: Collection[Edge]
    ) -> dict[GradNode, list[Edge | None]]:
        """For each node on the way to a target, the edges that lead there."""
        routes: dict[GradNode, list[Edge | None]] = {}
        for node in self.nodes():
            edges = [
                edge
                if edge is not None
                and edge not in blocked
                and (edge in targets or edge[0] in routes)
                else None
                for edge in node.edges
            ]
            if any(edges):
                routes[node] = edges
        return routes

    def _visit(self, node: GradNode, received: list[Tensor | None]) -> None:
        if installed:
            self._phase = node.phase
            notify("node_started", node, tuple(received))
        if node.hooks:
            self._phase = "hook"
            _run_hooks(node, received)
        if node.retained or not node.edges or self.targets is not None:
            self._phase = "accumulation"
            self._deliver(node, received)
        wanted = node.edges if self._routes is None else self._routes.get(node, ())
        produced = self._derive(node, received, wanted) if wanted else ()
        if installed:
            notify("node_finished", node, received, produced or [None] * len(node.edges))
        if not wanted:
            return
        if not self.retain_graph:
            node.release()
            node.freed_by = self.stack
        is_builtin = type(node) is OpNode
        for position, edge in enumerate(wanted):
            if edge is not None and (gradient := produced[position]) is not None:
                if not is_builtin or gradient is received[0]:
                    gradient._shared()  # So that no leaf takes it for its own.
                self._send(edge, gradient)

    def _derive(
        self, node: GradNode, received: Gradients, wanted: Sequence[Edge | None]
    ) -> Gradients:
        if node.freed_by is not None:
            self._phase = "freed"
            raise failures.freed_error(node)
        if node.is_stale():
            self._phase = "stale"
            raise failures.stale_error(node)
        self._phase = node.phase
        produced = list(node.derive(received, wanted))
        for position, edge in enumerate(wanted):
            gradient = produced[position]
            produced[position] = edge and (None if gradient is None else conform(gradient, edge))
        return produced

    def _deliver(self, node: GradNode, received: Gradients) -> None:
        """Hand gradients to whoever asked for them: `grad()`, a leaf, or `retain_grads`."""
        for index, gradient in enumerate(received):
            if gradient is None:
                continue
            if self.targets is not None:
                if (node, index) in self.targets:
                    self.results[node, index] = assign(gradient)
            elif isinstance(node, AccumulationNode):
                leaf = node.leaf()
                if leaf is not None and leaf._edge is not None:
                    _accumulate(leaf, gradient, may_keep=True)
                    if installed:
                        notify("accumulated", leaf, gradient)
            elif node.retained and index in node.retained:
                tensor = node.retained[index]()
                if tensor is not None:
                    _accumulate(tensor, gradient)

    def _send(self, edge: Edge, gradient: Tensor) -> None:
        slots, index = self._slots(edge[0]), edge[1]
        earlier = slots[index]
        slots[index] = gradient if earlier is None else add(earlier, gradient)

    def _slots(self, node: GradNode) -> list[Tensor | None]:
        """Where the gradients for a node's outputs are collected. The first call queues it."""
        slots = self._pending.get(node)
        if slots is None:
            slots = self._pending[node] = [None] * len(node.outputs)
            heapq.heappush(self._ready, (-node.sequence, node))
        return slots


def conform(gradient: Tensor, edge: Edge) -> Tensor:
    """Undo the broadcast and the cast that the forward op applied to an input."""
    shape, dtype = edge[0].outputs[edge[1]]
    if gradient._array.shape != shape:
        gradient = sum_to(gradient, shape)
    return gradient if gradient._dtype is dtype else cast(gradient, dtype=dtype)


def _accumulate(tensor: Tensor, gradient: Tensor, may_keep: bool = False) -> None:
    total = tensor._grad
    if total is None:
        kept = may_keep and _is_unshared(gradient)
        tensor._grad, tensor._cleared = gradient if kept else assign(gradient), None
    elif total._dtype is gradient._dtype:
        overwrite(total, add(total, gradient))
    else:
        tensor._grad = add(cast(total, dtype=gradient._dtype), gradient)


def _is_unshared(gradient: Tensor) -> bool:
    """Whether a leaf may keep this gradient without copying it.

    One gradient may be on its way to several tensors, be a view, or be the user's own.
    """
    if gradient._storage is not None or gradient._edge is not None:
        return False
    return gradient.place is CPU and bool(gradient._array.flags.c_contiguous)


def _run_hooks(node: GradNode, received: list[Tensor | None]) -> None:
    assert node.hooks is not None
    for index, hook in list(node.hooks.values()):
        if (gradient := received[index]) is None:
            continue
        # A copy, because a hook may write to its argument.
        gradient = assign(gradient)
        state.deriving = False
        result: object = hook(gradient)
        state.deriving = True
        if result is None:
            result = gradient
        if not isinstance(result, Tensor):
            node.mismatch = "shape"
            raise TypeError(f"A hook must return a Tensor or None, not {type(result).__name__}")
        if result.shape != gradient.shape:
            node.mismatch = "shape"
            raise ValueError(
                f"A hook was given {describe(gradient)} but returned {describe(result)}"
            )
        result._shared()
        received[index] = conform(result, (node, index))
