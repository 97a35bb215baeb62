"""Ties one run of a plan into the backward graph.

Only the run's results get nodes. If a backward pass reaches them with no more to ask than the
gradients, the backward plan runs. If anything else needs them, the region *expands*: its ops run
again one by one, and each gets the node, stack and place in the order that it would have had.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from itertools import islice
from typing import Any, Protocol

from sot_notebook.engine.core.nodes import OpNode
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Edge, Pending, Sent, Storage, Tensor, clock, wrap
from sot_notebook.engine.ops.creation import Key
from sot_notebook.engine.ops.table import Array
from sot_notebook.engine.plans.backward import BackwardPlan
from sot_notebook.engine.plans.forward import Forward
from sot_notebook.engine.plans.replaying import placeholder_array, replay
from sot_notebook.engine.plans.steps import Unplannable, Value
from sot_notebook.support.frames import RawStack


class Owner(Protocol):
    """What a region needs of the plan that ran."""

    forward: Forward

    def run_backward(
        self, run: Run, gradients: dict[Value, Tensor]
    ) -> tuple[BackwardPlan, list[Array]]: ...

    def note_expansion(self, reason: str) -> None: ...


class PlannedNode(OpNode):
    """The GradNode of a plan's result. Reading a field that it lacks expands the region."""

    def __getattr__(self, name: str) -> Any:
        assert self.region is not None
        self.region.expand("grad() or a debugging tool looked at its GradNodes")
        return getattr(self, name)


class Run:
    """The tensors of one run. They are dropped together when the backward pass frees them."""

    __slots__ = ("arrays", "inputs", "keys", "storages", "wants_gradient")

    def __init__(
        self,
        inputs: Sequence[Tensor],
        arrays: Sequence[Array],
        keys: Sequence[Key],
        storages: dict[Value, Storage],
    ) -> None:
        self.inputs = inputs
        self.wants_gradient = [x._edge is not None for x in inputs]
        self.arrays = arrays
        """Those of the inputs, and then those that the forward plan kept."""
        self.keys = keys
        self.storages = storages
        """Those of the results, so that a write to one makes the ops that saved it stale."""


class Region:
    """One run of a plan in the backward graph, in place of the GradNodes of its ops."""

    def __init__(self, plan: Owner, run: Run, arguments: Sequence[Any], stack: RawStack) -> None:
        self._plan, self._stack, self._layers = plan, stack, state.layers
        self._run: Run | None = run
        self._arguments = [None if isinstance(each, Tensor) else each for each in arguments]
        self._edges = [x._edge for x in run.inputs]
        count = len(plan.forward.sources)
        self._first = next(islice(clock, count - 1, None)) - count + 1
        self._nodes: dict[int, weakref.ref[OpNode]] = {}
        """The results' nodes, by the positions of their source ops."""
        self._freed: tuple[frozenset[int], RawStack] | None = None
        self._is_expanded = False
        reader: weakref.ref[Any] = weakref.ref(self)
        for storage in (*[x._shared() for x in run.inputs], *run.storages.values()):
            storage.add_reader(reader)

    def edge(self, position: int, result: Tensor) -> Edge:
        """A new edge for the result of the source op at `position`."""
        node = object.__new__(PlannedNode)
        node.region, node.sequence = self, self._first + position
        node.outputs = ((result._array.shape, result._dtype),)
        self._nodes[position] = weakref.ref(node)
        return node, 0

    def backward(self, pending: Pending, freed_by: RawStack | None) -> list[Sent] | None:
        try:
            plan, arrays = self._derive(pending)
        except Unplannable as refusal:
            self.expand(str(refusal))
            return None
        nodes = self._live_nodes()
        for node in nodes.values():
            pending.pop(node, None)
        sent = []
        for (position, is_unshared), array in zip(plan.results, arrays, strict=True):
            gradient, edge = wrap(array), self._edges[position]
            assert edge is not None
            if not is_unshared:
                gradient._shared()
            sent.append((edge, gradient))
        if freed_by is not None:
            self._freed = plan.visited, freed_by
            if plan.visited.issuperset(nodes):
                self._run = None
        return sent

    def _derive(self, pending: Pending) -> tuple[BackwardPlan, list[Array]]:
        if self._run is None or self._freed is not None:
            raise Unplannable("an earlier backward pass had freed some of its ops")
        edges = [edge for edge in self._edges if edge is not None]
        if len(set(edges)) < len(edges):
            raise Unplannable("two of its inputs send their gradients to one place")
        forward, gradients = self._plan.forward, dict[Value, Tensor]()
        targets: list[tuple[Value, Edge | None]] = [*zip(forward.inputs, self._edges, strict=True)]
        targets += (
            (forward.sources[at].step.result, (n, 0)) for at, n in self._live_nodes().items()
        )
        for value, edge in targets:
            if edge and edge[0] in pending and (gradient := pending[edge[0]][edge[1]]) is not None:
                gradients[value] = gradient
        return self._plan.run_backward(self._run, gradients)

    def _live_nodes(self) -> dict[int, OpNode]:
        return {at: node for at, weak in self._nodes.items() if (node := weak()) is not None}

    def before_write(self) -> None:
        if self._run is not None:
            self.expand("a tensor that it used was changed in place")

    def expand(self, reason: str) -> None:
        if self._is_expanded:
            return
        self._plan.note_expansion(reason)
        run, results, tensors = self._run, self._live_nodes(), self._inputs()
        real: list[tuple[OpNode, OpNode]] = []
        for position, source in enumerate(self._plan.forward.sources):
            value = source.step.result
            tensors[value] = tensor = replay(source, tensors, run.keys if run else None)
            node = tensor.grad_fn
            if run and value in run.storages:
                _move_to(run.storages[value], tensor)
            if source.note is None or not isinstance(node, OpNode):
                continue
            node.stack = source.note.stack + self._stack
            node.layers = source.note.layers.chain(self._layers, self._arguments)
            node.sequence = self._first + position
            if self._freed is not None and (run is None or position in self._freed[0]):
                node.release()
                node.freed_by = self._freed[1]
            if position in results:
                tensor._edge = results[position], 0
                real.append((results[position], node))
        # Last, so that an interrupt before this leaves the region as it was.
        self._is_expanded, self._run = True, None
        for planned, node in real:
            vars(planned).update(vars(node), region=None)
            planned.__class__ = OpNode

    def _inputs(self) -> dict[Value, Tensor]:
        """The run's input tensors, each with the gradient edge that it had when the plan ran."""
        values = self._plan.forward.inputs
        tensors = (
            self._run.inputs if self._run else [wrap(placeholder_array(value)) for value in values]
        )
        return {
            value: tensor if tensor._edge is edge else tensor._alias(edge)
            for value, tensor, edge in zip(values, tensors, self._edges, strict=True)
        }


def _move_to(storage: Storage, tensor: Tensor) -> None:
    tensor._storage, node = storage, tensor.grad_fn
    if isinstance(node, OpNode) and node.result is not None:
        node.result._storage = storage
