"""Finds the losses that were not finite and had no backward pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import ref

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.events import GraphNode, Tensor
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.support.frames import RawStack, Site
from sot_notebook.support.graphs import breadth_first
from sot_notebook.support.weak import WeakIdentityMap

from .forward import ForwardTracer
from .origins import Origin

_MOST_PLACES = 64


class Suspect(NamedTuple):
    """A non-finite value that may be a loss."""

    origins: list[Origin]
    node: ref[GraphNode] | None
    passes_before: int
    is_scalar: bool
    is_loss: bool = False
    """Whether it came from a loss function, or is in the graph and was tested for NaN."""
    was_read: bool = False
    """Whether it is in the graph and was read as a Python number."""


class AbandonedLosses:
    """Tells a loss that the program gave up on from a metric, which may be NaN and do no harm.

    A non-finite scalar is a loss if it came through a loss function, was tested, or was made at a
    line that gives the root of other passes. In a run with no pass, so is one that was read.
    """

    def __init__(self, forward: ForwardTracer, names: ParameterNames) -> None:
        self._names = names
        self.just_tested: Suspect | None = None
        """A tensor of any size that was tested, if the program has computed nothing since."""
        self._forward = forward
        self._reader = forward.reader
        self._suspects: dict[Site | None, Suspect] = {}
        self._site_of: WeakIdentityMap[Site | None] = WeakIdentityMap()
        self._through_loss: WeakIdentityMap[bool] = WeakIdentityMap()
        self._root_sites: set[Site | None] = set()
        self.passes = 0

    def op_ran(self, event: events.OpRan) -> None:
        if "finiteness test" in event.op.roles:
            for tensor in filter(self._is_bad_in_graph, event.tensors):
                self._tested(tensor, event.stack)
        elif self.just_tested and any(map(self._is_float, event.outputs)):
            self.just_tested = None
        for output in filter(self._forward.taints.__contains__, event.outputs):
            functions = [event.op, *self._reader.ops.enclosing(event.stack)]
            is_loss = any("loss" in it.roles for it in functions)
            if is_loss := is_loss or self._through_loss.has_any(event.tensors):
                self._through_loss[output] = True
            if self._is_scalar(output):
                self._site_of[output] = self._reader.ops.caller(event.stack)
                self._suspect(output, event.stack, is_loss=is_loss)

    def read(self, tensor: Tensor, stack: RawStack) -> None:
        """The program took the tensor's value as a Python number."""
        if self._is_bad_in_graph(tensor) and self._is_scalar(tensor):
            self._suspect(tensor, stack, was_read=True)

    def backward_started(self, backward: events.PassRecord) -> None:
        """The pass will show what becomes of any value in its graph."""
        self.passes, self.just_tested = backward.number, None
        if any(it.node and it.node() for it in self._suspects.values()):
            graph = set(events.reachable(backward.roots))
            kept = self._suspects.items()
            self._suspects = {at: it for at, it in kept if not (it.node and it.node() in graph)}

    def backward_finished(self, backward: events.PassRecord) -> None:
        def scalar_parts(node: GraphNode) -> Sequence[GraphNode]:
            figures = ((it, backward.gradients.get(it)) for it in node.next if it.stack)
            return [it for it, found in figures if found and math.prod(found.layout[0]) == 1]

        if len(self._root_sites) < _MOST_PLACES:
            nodes = breadth_first(backward.roots, scalar_parts)
            self._root_sites.update(self._reader.ops.caller(it.stack) for it in nodes if it.stack)

    def first(self) -> Suspect | None:
        """The earliest loss that was given up."""
        losses = (
            it
            for site, it in self._suspects.items()
            if it.is_loss or site in self._root_sites or (it.was_read and not self.passes)
        )
        return next(losses, self.just_tested)

    def forget(self) -> None:
        self._suspects, self.just_tested = {}, None

    def _tested(self, tensor: Tensor, stack: RawStack) -> None:
        if self._is_scalar(tensor):
            self._suspect(tensor, stack, is_loss=True)
        elif origins := [it for it in self._origins(tensor, stack) if not it.deliberate]:
            self.just_tested = Suspect(origins, None, self.passes, is_scalar=False)

    def _suspect(
        self, tensor: Tensor, stack: RawStack, is_loss: bool = False, was_read: bool = False
    ) -> None:
        """Keep the first value of each line, unless a later one is more like a loss."""
        site = self._site_of.get(tensor) or self._reader.ops.caller(stack)
        known = self._suspects.get(site)
        if known is None and len(self._suspects) >= _MOST_PLACES:
            return
        if known is None or (is_loss, was_read) > (known.is_loss, known.was_read):
            origins, node = self._origins(tensor, stack), self._reader.node(tensor)
            if origins:
                reference = ref(node) if node else None
                found = Suspect(origins, reference, self.passes, True, is_loss, was_read)
                self._suspects[site] = found

    def _origins(self, tensor: Tensor, stack: RawStack) -> list[Origin]:
        origins = sorted(self._forward.explain(tensor, stack), key=lambda origin: origin.order)
        self._names.find(filter(None, (origin.parameter for origin in origins)))
        return origins

    def _is_bad_in_graph(self, tensor: Tensor) -> bool:
        return tensor in self._forward.taints and self._reader.is_trainable(tensor)

    def _is_scalar(self, tensor: Tensor) -> bool:
        return math.prod(self._reader.layout(tensor)[0]) == 1

    def _is_float(self, tensor: Tensor) -> bool:
        return "float" in self._reader.layout(tensor)[1]
