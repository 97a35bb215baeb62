"""Keeps each call of a compiled graph until its backward pass, to look inside it if that fails."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.arguments import tensors_in
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.torch.backward.compiled_regions import CompiledRegions
from sot_notebook.producers.torch.backward.reader import ENGINE, TorchReader, grad_fn
from sot_notebook.producers.torch.backward.rerun import GraphCall
from sot_notebook.producers.torch.backward.values import is_distributed
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import OwnReference, WeakValueMap

_CAPABILITY = "Lines inside compiled regions"
_GLOBALS = "torch._dynamo.utils:CleanupManager.instance.values"
"""For each piece of generated code, the globals that Dynamo made for it."""
_NEW_GLOBAL = "torch._dynamo.output_graph:OutputGraph.install_global_unsafe"


class CompiledGraphs:
    """Watches the calls of Dynamo's graphs, and keeps what is needed to repeat each."""

    def __init__(self, attachment: Attachment, reader: TorchReader, regions: CompiledRegions):
        self._attachment = attachment
        self._reader = reader
        self._regions = regions
        self._calls: WeakValueMap[GraphCall] = WeakValueMap()
        """Each is held by its hooks on its nodes."""
        reader.compiled_calls = self._calls.values

    def attach(self) -> None:
        """Generated code calls its graph through a global, so that is where each is watched."""
        self._attachment.defer(self._close)
        self._attachment.watch(ENGINE, _CAPABILITY, self.backward)
        self._attachment.watch(_NEW_GLOBAL, _CAPABILITY, self._installing)
        for made in list((self._attachment.find(_GLOBALS, _CAPABILITY) or {}).values()):
            for one in made:
                self._watch(one.scope, one.name)

    def backward(self, roots: Any, seeds: Any, keep_graph: bool, *_: Any, **__: Any) -> Watching:
        """A pass uses up the calls that it goes through, unless it keeps their graph."""
        self._regions.backward_inside([*tensors_in(roots, torch.Tensor)])
        is_nested = torch._C._current_graph_task_id() >= 0
        yield
        for call in () if is_nested else self._calls.values():
            if call.gradients and not keep_graph:
                call.release()
            call.gradients.clear()

    def _close(self) -> None:
        for call in self._calls.values():
            call.release()

    def _installing(self, output: Any, name: str, value: object) -> Watching:
        yield
        self._watch(output.global_scope, name)

    def _watch(self, scope: dict[str, Any], name: str) -> None:
        if name.startswith("__compiled_fn") and (graph := _graph_of(scope.get(name))):
            watcher = partial(self._calling, graph)
            wrap = partial(self._attachment.watched, capability=_CAPABILITY, watcher=watcher)
            self._attachment.replace_in(_Globals(scope), name, wrap)

    def _calling(self, graph: Any, *args: object) -> Watching:
        reader, region = self._reader, self._regions.current
        inputs = list(tensors_in(args, torch.Tensor))
        if not (region and reader.grad_enabled() and all(map(reader.is_readable, inputs))):
            return
        if any(is_distributed(type(tensor)) for tensor in inputs):
            return
        site, nodes = region.site, region.nodes
        # What ran uncompiled since the last graph is no part of this one.
        nodes[:0] = reader.new_nodes(inputs, {}, site)
        call = GraphCall(graph, site, args)
        result, _ = yield
        outputs = list(tensors_in(result, torch.Tensor))
        region.outputs += map(OwnReference, outputs)
        call.nodes = reader.new_nodes(outputs, {}, site)
        nodes[:0] = call.nodes
        self._calls[id(call)] = call
        for position, output in enumerate(outputs):
            native = grad_fn(output)
            if native is not None and reader.mirrored(native) in call.nodes:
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


def _graph_of(compiled: Any) -> Any:
    """The FX graph behind what a backend returned."""
    # AOTAutograd's result borrows some of the graph's methods; the eager backend's is one.
    method = getattr(compiled, "named_parameters", None) or inspect.unwrap(compiled)
    graph = getattr(method, "__self__", None)
    return graph if isinstance(graph, torch.fx.GraphModule) else None
