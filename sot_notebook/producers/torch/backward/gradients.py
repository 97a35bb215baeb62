"""Follows one PyTorch backward pass through hooks on its nodes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from sot_notebook.diagnosis.check import place
from sot_notebook.diagnosis.events import GraphNode, NodeFailure, Recomputation, Tensor
from sot_notebook.producers.autograd.forward import UNREADABLE
from sot_notebook.producers.autograd.passes import CAPABILITY, RunningPass
from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.producers.torch.backward import saved, values
from sot_notebook.producers.torch.backward.compiled_failures import WHOLE_GRAPH, CompiledFailures
from sot_notebook.producers.torch.backward.failures import explain, failed_on_device, next_to_run
from sot_notebook.producers.torch.backward.mode import is_tracing
from sot_notebook.producers.torch.backward.passes import TorchPasses
from sot_notebook.producers.torch.backward.reader import Native, TorchReader, following
from sot_notebook.producers.torch.backward.repeated_nodes import RepeatedNode
from sot_notebook.support.frames import calling_stack
from sot_notebook.support.graphs import breadth_first
from sot_notebook.support.patches import Patches, Watching

Gradients = Sequence[Tensor | None]


class TorchGradients:
    """Reports each gradient that a node receives or sends, and which node failed."""

    def __init__(self, patches: Patches, reader: TorchReader, passes: TorchPasses) -> None:
        self.recomputation_behind: Callable[[Exception], Recomputation | None] = lambda _: None
        self.remark = passes.note
        self.compiled_failures = CompiledFailures(reader)
        self._patches = patches
        self._reader = reader
        self._passes = passes
        self._hooked: set[tuple[RunningPass, GraphNode, int]] = set()
        self._handles: dict[int, Any] = {}

    def close(self) -> None:
        for handle in self._handles.values():
            handle.remove()
        self._handles.clear()

    def hooking(self, tensor: Tensor) -> None:
        """The user is about to register a hook. Ours goes first, to see what theirs is given."""
        node = self._reader.node(tensor)
        if node is not None:
            node.hooked_at = calling_stack()
        if node is not None and self._handles.keys().isdisjoint(tensor._backward_hooks or ()):
            hook = self._callback(self._before_hooks, node, tensor.output_nr)
            handle = tensor.register_hook(hook)
            self._handles[handle.id] = handle

    def backward(self, outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Watching:
        tensors = [output for output in outputs if isinstance(output, torch.Tensor)]
        if is_tracing() or not any(map(self._reader.is_readable, tensors)):
            return
        if not self._passes.follows_ops:
            yield from self._passes.unfollowed(tensors)
            return
        given = dict(zip(("grads", "keep_graph", "create_graph", "inputs"), args, strict=False))
        given |= kwargs
        running = self._passes.start(tensors, given.get("grads") or ())
        natives = breadth_first(filter(None, map(_native, tensors)), following)
        handles: list[Any] = []
        try:
            for native in natives:
                self._attach(running, native, handles)
            result, error = yield
        finally:
            self._passes.leave(running)
            for handle in handles:
                handle.remove()
        asked = [tensor for tensor in given.get("inputs") or () if isinstance(tensor, torch.Tensor)]
        results = self._results(running, asked, result or ())
        if given.get("create_graph"):
            leaves = (it.variable.grad for it in natives if hasattr(it, "variable"))
            built = [gradient for gradient in (*(result or ()), *leaves) if gradient is not None]
            self._reader.derivative_nodes(built, CallSite(running.stack))
        if isinstance(error, Exception) and running.failure is None:
            running.failure = self._failure(running, natives, results, error)
        self._hooked = {port for port in self._hooked if port[0] is not running}
        self._handles = {n: h for n, h in self._handles.items() if h.hooks_dict_ref() is not None}
        self._passes.finish(running, error, results, bool(given.get("keep_graph")))

    def _attach(self, running: RunningPass, native: Native, handles: list[Any]) -> None:
        node = self._reader.mirrored(native)
        # A root shows which task is this pass's, and a custom node may run a pass of its own.
        if self._passes.needs_gradient(node) or node.custom or node in running.roots:
            handles.append(native.register_prehook(self._callback(self._before, running, node)))
        if not self._passes.explains_faults:
            return
        if node.parameter is None and node.saved is None and saved.is_known(native):
            found = saved.tensors(native).items()
            node.saved = [(k, self._reader.layout(t)) for k, t in found if not t.is_nested]
        if node.parameter is None and self._reader.writes.fused_steps:
            self._watch_fused_steps(node, native, handles)
        handles.append(native.register_hook(self._callback(self._after, running, node, native)))

    def _watch_fused_steps(self, node: GraphNode, native: Native, handles: list[Any]) -> None:
        """Tell of a step since the forward call, which any other optimizer would make an error."""
        writes, earlier = self._reader.writes, self._reader.fused_steps_before(native)
        kept = saved.tensors(native).values() if earlier < writes.fused_steps else ()
        steps = (writes.fused_step_after(it, earlier) for it in filter(values.is_readable, kept))
        if step := next(filter(None, steps), None):
            note = (
                f"A parameter used at {place(node.stack)} was updated at {place(step)}, before "
                "that call's backward pass. After a fused optimizer's step PyTorch raises no error "
                "for this, and computes the gradient with the new values."
            )
            handles.append(native.register_prehook(self._callback(self._tell, note)))

    def _tell(self, note: str, received: Gradients) -> None:
        self.remark(note)

    def _callback(self, method: Callable[..., None], *bound: object) -> Callable[..., None]:
        return partial(self._patches.attempt, CAPABILITY, method, *bound)

    def _before_hooks(self, node: GraphNode, output: int, gradient: Tensor | None) -> None:
        running = self._passes.reaching(node)
        if running is not None and gradient is not None:
            running.enter(node)
            running.stage = "hook"
            if self._reader.is_readable(gradient):
                self._hooked.add((running, node, output))
                running.monitor.received(node, gradient, output)

    def _before(self, running: RunningPass, node: GraphNode, received: Gradients) -> None:
        # Passes in two threads share the node of a parameter, and so each other's hooks.
        if self._passes.reaching(node) is not running:
            return
        given, received = received, self._readable(received)
        if any(one is not other for one, other in zip(given, received, strict=True)):
            self._passes.note(UNREADABLE)
        running.enter(node, received)
        # A compiled graph sends None towards the inputs that it has detached.
        if node.parameter is None or given[0] is not None:
            running.monitor.ran(node)
        for output, gradient in enumerate(received):
            if gradient is not None:
                hooked = self._hooked and (running, node, output) in self._hooked
                report = running.monitor.hooked if hooked else running.monitor.received
                report(node, gradient, output)

    def _after(
        self,
        running: RunningPass,
        node: GraphNode,
        native: Native,
        produced: Gradients,
        _: Gradients,
    ) -> None:
        if self._passes.running is not running:
            return
        running.stage = "between"
        if node.parameter is not None:
            return
        if node.name.endswith(WHOLE_GRAPH):
            targets = zip(native.next_functions, produced, strict=False)
            used = (target for (target, _), gradient in targets if gradient is not None)
            node.next = [*map(self._reader.mirrored, filter(None, used))]
        received = running.entered.get(node, ())
        edges = zip(native.next_functions, self._readable(produced), strict=False)
        repeated = RepeatedNode.of(self._reader, node, native, received)
        self._reader.running = native
        try:
            for position, ((target, output), gradient) in enumerate(edges):
                if target is not None and gradient is not None:
                    port = self._reader.mirrored(target), output
                    ways = repeated.ways_to(position) if repeated else ()
                    running.monitor.sent(node, received, port, gradient, *ways)
        finally:
            self._reader.running = None

    def _readable(self, gradients: Gradients) -> Gradients:
        is_readable = self._reader.is_readable
        return [g if g is not None and is_readable(g) else None for g in gradients]

    def _results(
        self, running: RunningPass, asked: Sequence[Tensor], found: Gradients
    ) -> list[GraphNode]:
        """`grad()` takes its results without running their nodes."""
        nodes = [self._reader.node(tensor) for tensor in asked]
        for tensor, node, gradient in zip(asked, nodes, self._readable(found), strict=False):
            is_new = node not in running.monitor.record.gradients
            if node is not None and gradient is not None and is_new:
                running.monitor.received(node, gradient, tensor.output_nr)
        return [node for node in nodes if node is not None]

    def _failure(
        self,
        running: RunningPass,
        natives: Sequence[Native],
        results: Sequence[GraphNode],
        error: Exception,
    ) -> NodeFailure | None:
        by_node: Mapping[GraphNode, Native] = {self._reader.mirrored(n): n for n in natives}
        node, stage = running.node, running.stage
        if stage == "between":
            node, stage = failed_on_device(by_node, running.places.values(), error)
        if stage == "between":
            node = next_to_run(by_node, running.entered, results)
        if node is None or node not in by_node:
            return None
        in_hook = stage != "derivative"
        failure = explain(self._reader, node, by_node[node], in_hook, error, running.roots)
        outputs = [n for n, it in enumerate(running.entered.get(node, ())) if it is not None]
        outputs += [n for *port, n in self._hooked if in_hook and port == [running, node]]
        failure = self.compiled_failures.look_inside(failure, by_node[node], outputs)
        return failure._replace(recomputation=self.recomputation_behind(error))


def _native(tensor: Tensor) -> Native | None:
    if tensor.grad_fn is not None or not tensor.requires_grad:
        return tensor.grad_fn
    return torch.autograd.graph.get_gradient_edge(tensor).node
