"""Keeps each call of a compiled graph until its backward pass, to look inside it if that fails."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from sot_notebook.diagnosis.events import CallRaised, CompiledGraphRan, Tensor
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.producers.autograd.arguments import tensors_in
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.torch.backward.compiled_failures import CompiledFailures
from sot_notebook.producers.torch.backward.compiled_regions import CompiledRegions
from sot_notebook.producers.torch.backward.dry_runs import GraphOutline
from sot_notebook.producers.torch.backward.graph_runs import function_name, site_of
from sot_notebook.producers.torch.backward.reader import ENGINE, OPS, TorchReader, grad_fn
from sot_notebook.producers.torch.backward.rerun import GraphCall
from sot_notebook.producers.torch.backward.values import is_distributed
from sot_notebook.support.errors import describe_error
from sot_notebook.support.patches import Globals, Watching
from sot_notebook.support.weak import OwnReference, WeakIdentityMap, WeakValueMap

_CAPABILITY = "Lines inside compiled regions"
_GLOBALS = "torch._dynamo.utils:CleanupManager.instance.values"
"""For each piece of generated code, the globals that Dynamo made for it."""
_MOST_FOLLOWED = 3
"""How many calls of one graph get a dry run, which takes about as long as tracing it."""
_NEW_GLOBAL = "torch._dynamo.output_graph:OutputGraph.install_global_unsafe"


class CompiledGraphs:
    """Watches the calls of Dynamo's graphs, and keeps what is needed to repeat each."""

    def __init__(
        self,
        attachment: Attachment,
        reader: TorchReader,
        forward: ForwardReporter,
        regions: CompiledRegions,
    ):
        self.failures = CompiledFailures(reader)
        self.refused: CallRaised | None = None
        """The latest op that Dynamo traced, if that raised for its shapes or dtypes."""
        self._forward = forward
        self._is_paused = partial(getattr, forward.monitor, "is_paused")
        self._followed: WeakIdentityMap[int] = WeakIdentityMap()
        self._attachment = attachment
        self._reader = reader
        self._regions = regions
        self._calls: WeakValueMap[GraphCall] = WeakValueMap()
        """Each is held by its hooks on its nodes."""
        reader.compiled_calls = self._calls.values

    def attach(self) -> None:
        """Generated code calls its graph through a global, so that is where each is watched."""
        self._attachment.defer(self._close)
        self._attachment.watch(ENGINE, _CAPABILITY, self.backward, self._is_paused)
        self._attachment.watch(_NEW_GLOBAL, _CAPABILITY, self._installing)
        self._attachment.watch("torch._dynamo.utils:run_node", _CAPABILITY, self._tracing)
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

    def _tracing(self, output: object, node: Any, args: Any, kwargs: Any, *_: object) -> Watching:
        error = (yield).error
        self.refused, region = None, self._regions.current
        if isinstance(error, Exception) and region is not None:
            site = site_of(node, region.site.stack)
            op, fakes = (
                OPS.kind(function_name(node.target)),
                tensors_in([args, kwargs], torch.Tensor),
            )
            text = describe_error(error.__cause__ or error)
            self.refused = CallRaised(op, site.stack, site.layer, text, list(fakes))

    def _installing(self, output: Any, name: str, value: object) -> Watching:
        yield
        self._watch(output.global_scope, name)

    def _watch(self, scope: dict[str, Any], name: str) -> None:
        if name.startswith("__compiled_fn") and (graph := _graph_of(scope.get(name))):
            watcher = partial(self._calling, graph)
            wrap = partial(self._attachment.watched, capability=_CAPABILITY, watcher=watcher)
            self._attachment.replace_in(Globals(scope), name, wrap)

    def _calling(self, graph: Any, *args: object) -> Watching:
        reader, region = self._reader, self._regions.current
        inputs = list(tensors_in(args, torch.Tensor))
        if not region or not all(map(self._is_plain, inputs)) or torch.is_inference_mode_enabled():
            return
        site, nodes = region.site, region.nodes
        # What ran uncompiled since the last graph is no part of this one.
        nodes[:0] = reader.new_nodes(inputs, {}, site)
        outline, versions = GraphOutline(graph, site, args), [*map(_version, inputs)]
        call = GraphCall(graph, site, args) if reader.grad_enabled() else None
        result, error = yield
        outputs = list(tensors_in(result, torch.Tensor))
        region.outputs += map(OwnReference, outputs)
        for position, tensor in enumerate(inputs):
            if _version(tensor) != versions[position]:
                self.failures.wrote(outline, position, tensor)
        if call is not None:
            call.nodes = reader.new_nodes(outputs, {}, site)
            nodes[:0] = call.nodes
            self.failures.made(outline, inputs, outputs, call.nodes)
            self._keep_until_backward(call, outputs)
        if error is None and (call is not None or self._forward.thread.switch is not None):
            follow = partial(self._follow, graph, outline, inputs)
            self._forward.monitor.emit(CompiledGraphRan(inputs, outputs, follow))

    def _is_plain(self, tensor: Tensor) -> bool:
        return self._reader.is_readable(tensor) and not is_distributed(type(tensor))

    def _follow(
        self,
        graph: Any,
        outline: GraphOutline,
        inputs: Sequence[Tensor],
        check: Any,
        link: Callable[[Tensor, Tensor], None],
    ) -> Sequence[Tensor] | None:
        self._followed[graph] = count = (self._followed.get(graph) or 0) + 1
        if count > _MOST_FOLLOWED:
            return None

        def starting(fakes: list[Tensor]) -> None:
            for fake, real in zip(fakes, inputs, strict=True):
                self._reader.takes_history(fake, real)
                link(fake, real)

        alone = Monitor(self._reader, [lambda *_: check], self._forward.monitor.guard)
        run = outline.run(self._reader, starting, alone.emit, self._forward.thread.switch)
        return run.outputs if run else None

    def _keep_until_backward(self, call: GraphCall, outputs: Sequence[Tensor]) -> None:
        self._calls[id(call)] = call
        for position, output in enumerate(outputs):
            native = grad_fn(output)
            if native is not None and self._reader.mirrored(native) in call.nodes:
                keep = partial(_keep, call, position, output.output_nr)
                hook = partial(self._attachment.attempt, _CAPABILITY, keep)
                call.hooks.append(native.register_prehook(hook))


def _version(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else int(tensor._version)


def _keep(call: GraphCall, position: int, output: int, received: Sequence[Tensor | None]) -> None:
    if received[output] is not None:
        call.gradients[position] = received[output]


def _graph_of(compiled: Any) -> Any:
    """The FX graph behind what a backend returned."""
    # AOTAutograd's result borrows some of the graph's methods; the eager backend's is one.
    method = getattr(compiled, "named_parameters", None) or inspect.unwrap(compiled)
    graph = getattr(method, "__self__", None)
    return graph if isinstance(graph, torch.fx.GraphModule) else None
