"""Keeps each call of a compiled graph until its backward pass, to look inside it if that fails."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch

from sot_notebook.diagnosis import findings
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.origins import Origin
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.producers.autograd.arguments import tensors_in
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.nodes import REGION, Node
from sot_notebook.producers.torch.backward.reader import TorchReader, grad_fn
from sot_notebook.producers.torch.backward.regions import Regions
from sot_notebook.producers.torch.backward.rerun import GraphCall
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import WeakValueMap

_CAPABILITY = "Lines inside compiled regions"
_GLOBALS = "torch._dynamo.utils:CleanupManager.instance.values"
"""For each piece of generated code, the globals that Dynamo made for it."""
_NEW_GLOBAL = "torch._dynamo.output_graph:OutputGraph.install_global_unsafe"


class Graphs:
    def __init__(
        self,
        attachment: Attachment,
        reader: TorchReader,
        regions: Regions,
        note: Callable[[str], None],
    ) -> None:
        self._attachment = attachment
        self._reader = reader
        self._regions = regions
        self._note = note
        self._calls: WeakValueMap[GraphCall] = WeakValueMap()
        """Each is held by its hooks on its nodes."""

    def attach(self) -> None:
        """Generated code calls its graph through a global, so that is where each is watched."""
        self._attachment.defer(self._close)
        self._attachment.watch(_NEW_GLOBAL, _CAPABILITY, self._installing)
        for made in list((self._attachment.find(_GLOBALS, _CAPABILITY) or {}).values()):
            for one in made:
                self._watch(one.scope, one.name)

    def look_closer(self, record: PassRecord, retained: bool) -> None:
        """Move each origin that lies in a compiled graph to the op that is at fault."""
        ran = record.gradients.keys()
        calls = [call for call in self._calls.values() if not ran.isdisjoint(call.nodes)]
        faults = cache(GraphCall.faults)
        moves = [(origin, _inside(origin, calls, faults)) for origin in record.culprits()]
        for origin, found in moves:
            if found is not None:
                self._note(
                    f"The line inside the compiled region called at {findings.place(origin.stack)} "
                    "was found by running its graph again, op by op, on copies of its inputs."
                )
                _move(origin, *found)
        for call in calls:
            call.gradients.clear()
            if not retained:
                _release(call)

    def _close(self) -> None:
        for call in self._calls.values():
            _release(call)

    def _installing(self, output: Any, name: str, value: object) -> Watching:
        yield
        self._watch(output.global_scope, name)

    def _watch(self, scope: dict[str, Any], name: str) -> None:
        if name.startswith("__compiled_fn") and (graph := _graph_of(scope.get(name))):
            watcher = partial(self._calling, graph)
            wrap = partial(self._attachment.watched, capability=_CAPABILITY, watcher=watcher)
            self._attachment.replace_in(_Globals(scope), name, wrap)

    def _calling(self, graph: Any, *args: object) -> Watching:
        reader, region = self._reader, self._regions.open
        inputs = list(tensors_in(args, torch.Tensor))
        if not (region and reader.grad_enabled() and all(map(reader.is_readable, inputs))):
            return
        place, nodes = region.place, region.nodes
        # What ran uncompiled since the last graph is no part of this one.
        nodes[:0] = reader.claim(inputs, {}, place)
        call = GraphCall(graph, place, args)
        result, _ = yield
        outputs = list(tensors_in(result, torch.Tensor))
        call.nodes = reader.claim(outputs, {}, place)
        nodes[:0] = call.nodes
        self._calls[id(call)] = call
        for position, output in enumerate(outputs):
            native = grad_fn(output)
            if native is not None and reader.record(native) in call.nodes:
                keep = partial(_keep, call, position, output.output_nr)
                hook = partial(self._attachment.attempt, _CAPABILITY, keep)
                call.hooks.append(native.register_prehook(hook))


class _Globals:
    """A function's globals as attributes, which can be patched."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self.__dict__ = scope


def _keep(call: GraphCall, position: int, output: int, received: Sequence[Tensor | None]) -> None:
    if received[output] is not None:
        call.gradients[position] = received[output]


def _release(call: GraphCall) -> None:
    while call.hooks:
        call.hooks.pop().remove()


def _graph_of(compiled: Any) -> Any:
    """The FX graph behind what a backend returned."""
    # AOTAutograd's result borrows some of the graph's methods; the eager backend's is one.
    method = getattr(compiled, "named_parameters", None) or inspect.unwrap(compiled)
    graph = getattr(method, "__self__", None)
    return graph if isinstance(graph, torch.fx.GraphModule) else None


def _inside(
    origin: Origin, calls: Sequence[GraphCall], faults: Callable[[GraphCall, bool], list[Origin]]
) -> tuple[GraphCall, Origin] | None:
    node, backward = origin.node, origin.phase == "derivative"
    if origin.kind not in ("made", "unmasked") or node is None:
        return None
    if backward:
        suspects = [call for call in calls if node in call.nodes]
    else:
        suspects = [c for c in calls if origin.op == REGION and c.place.stack is origin.stack]
    found = [(call, faults(call, backward)) for call in suspects]
    if backward and node.op != REGION:  # The eager backend leaves each op its own node.
        found = [(call, [o for o in own if o.op == origin.op]) for call, own in found]
    # If two graphs of a region each have a fault, nothing shows which of them did the harm.
    firsts = [(call, own[0]) for call, own in found if own]
    return firsts[0] if len(firsts) == 1 else None


def _move(origin: Origin, call: GraphCall, inner: Origin) -> None:
    """The origin is left on a node of the user's graph where there is one, so views can open it."""
    whole = next((node for node in call.nodes if node.op == REGION), None)
    node = whole or (origin.node if origin.phase == "derivative" else inner.node)
    if isinstance(node, Node) and node.compiled:
        node.compiled = False
        if inner.node is not None:
            node.name = f"{inner.node.name} in {node.name}" if whole else node.name
            node.stack, node.layer = inner.stack, inner.node.layer
    for name in ("kind", "phase", "op", "stack", "sample", "hint", "singular", "discarded"):
        setattr(origin, name, getattr(inner, name))
    # What the graph was given has its true origin outside.
    given = inner.cause is not None and inner.cause.kind == "earlier"
    origin.node, origin.cause = node, origin.cause if given and origin.cause else inner.cause
