"""Listens to the built-in engine, and turns what it does into events."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.events import Array, CutKind, GraphNode
from sot_notebook.diagnosis.monitor import PassMonitor
from sot_notebook.engine.autograd import failures
from sot_notebook.engine.autograd.passes import Backward, conform
from sot_notebook.engine.core import observers
from sot_notebook.engine.core.nodes import Edge, Gradients, GradNode
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, wrap
from sot_notebook.engine.ops.table import Op
from sot_notebook.producers.batches import dataset_indices
from sot_notebook.producers.engine.reader import EngineReader, as_written
from sot_notebook.producers.failed_calls import failed_call
from sot_notebook.producers.post_mortem import diagnose
from sot_notebook.support.containers import tensors_in
from sot_notebook.support.frames import RawStack, capture
from sot_notebook.trace.backward import Diagnosis

_CUTS: dict[str, CutKind] = {
    **dict.fromkeys(["detach", "data"], "detach"),
    **dict.fromkeys(["item", "float", "tolist"], "item"),
    "stop_gradient": "stop_gradient",
    "numpy": "numpy",
    "to_tensor": "copy",
}


@contextmanager
def observing(diagnoser: Diagnoser) -> Iterator[None]:
    observer = _EngineObserver(diagnoser)
    diagnoser.catch_up = observer.code_ended
    with closing(observer.reader), observers.observing(observer):
        yield


def post_mortem(error: BaseException | None, diagnoser: Diagnoser) -> Diagnosis | None:
    """The engine keeps an outline of its last failure, whatever has been raised since."""
    if (failure := failures.last) is None:
        return None
    reader, nodes = EngineReader(), list[GraphNode]()
    for sketch in failure.graph:
        nodes.append(reader.from_sketch(sketch, nodes))
    failed = events.PassRecord(1, failure.backward, [nodes[root] for root in failure.roots])
    failed.was_observed = False
    failed.gradients = dict.fromkeys(reversed(nodes[failure.failed + 1 :]))
    failed.failure = _node_failure(failure, nodes)
    return diagnose(diagnoser, reader, failed, error if error and failure.is_about(error) else None)


@dataclass(slots=True)
class _EnginePass:
    """A backward pass in progress. A hook may start another inside it."""

    monitor: PassMonitor
    is_followed: bool
    failure: events.NodeFailure | None = None
    unreported: Gradients = ()
    """What the running node received, if that is left to be reported with what it sends."""
    norms: dict[Edge, tuple[Tensor, float]] = field(default_factory=dict)
    """The last gradient sent along each edge. If it stays the only one, it is measured once."""


class _EngineObserver(observers.Observer):
    """Reports the thread that made it. Each public method runs under the run's fault guard."""

    sees_bookkeeping = False  # An optimizer's writes are looked up when they are needed.

    def __init__(self, diagnoser: Diagnoser) -> None:
        self.reader = EngineReader()
        self._monitor = diagnoser.monitor(self.reader)
        self._emit = self._monitor.emit
        self._passes: list[_EnginePass] = []
        for name in vars(_EngineObserver):
            if callable(method := getattr(self, name)) and not name.startswith("_"):
                setattr(self, name, partial(self._monitor.guard.call, method))

    def op(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        output: Tensor,
        node: GradNode | None,
    ) -> None:
        if not self._monitor.follows_ops:
            return
        nodes = [] if node is None else [self.reader.made(node, inputs)]
        if nodes and not self._monitor.needs_op(nodes[0].op, inputs, output):
            return
        # A tensor filled with an integer is finite, and owes nothing to another tensor.
        if not nodes and type(attrs.get("value")) is int:
            return
        stack = _stack() if node is None else node.stack
        if op.name == "to_tensor":
            self._emit(events.TensorCreated(output, stack))
            return
        kind, numbers = as_written(op, attrs)
        named = dict(zip(_input_names(op, inputs), inputs, strict=False)) | numbers
        replay = partial(_replay_forward, op, attrs, list(numbers))
        no_grad = None if state.grad_enabled else state.grad_switch
        layer = nodes[0].layer if nodes else self.reader.path(state.layers)
        self._emit(events.OpRan(kind, stack, named, (output,), nodes, replay, no_grad, layer))

    def pylayer(
        self, node: GradNode | None, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        if node is not None:
            named = {f"input {position}": tensor for position, tensor in enumerate(inputs)}
            made = self.reader.made(node, inputs)
            self._emit(events.OpRan(made.op, node.stack, named, outputs, [made], layer=made.layer))

    def write(self, target: Tensor, source: Tensor) -> None:
        self._emit(events.TensorWritten(target, [source]))

    def cut(self, tensor: Tensor, how: str, result: object) -> None:
        kept = result if isinstance(result, Tensor) else None
        self._emit(events.GraphCut(tensor, _CUTS[how], _stack(), kept))

    def stepping(self, optimizer: Any) -> None:
        parameters, groups = optimizer._parameter_list, optimizer._param_groups
        epsilon = min((it["epsilon"] for it in groups if "epsilon" in it), default=None)
        gradients = [parameter._grad for parameter in parameters]
        self._monitor.guard_step([it for it in gradients if it is not None], _stack())
        details = _stack(), epsilon, optimizer, _rates(optimizer)
        self._emit(events.OptimizerStepped(parameters, gradients, *details))

    def parameter_made(self, parameter: Tensor) -> None:
        self._emit(events.ParameterMade(parameter, _stack()))

    def frozen(self, leaf: Tensor) -> None:
        self._emit(events.TensorFrozen(leaf, _stack()))

    def optimizer_made(self, optimizer: Any) -> None:
        self._emit(events.OptimizerMade(optimizer, optimizer._parameter_list, _stack()))

    def cleared(self, parameters: Sequence[Tensor]) -> None:
        self._emit(events.GradientsCleared(parameters.__iter__, _stack()))

    def mode_changed(self, layer: Any) -> None:
        self._emit(events.ModeChanged(layer, self.reader.is_training(layer), _stack()))

    def code_ended(self, error: Exception | None) -> None:
        if error is not None and (event := failed_call(error, self.reader)):
            self._emit(event)

    def batch_loaded(self, batch: object, indices: object) -> None:
        tensors = [*tensors_in(batch, Tensor)]
        self._emit(events.BatchLoaded(tensors, dataset_indices(indices), _stack()))

    def updated(self, parameters: Sequence[Tensor]) -> None:
        self._emit(events.ParametersUpdated(parameters))

    def loss_scaled(self, scaled: Tensor, scale: float) -> None:
        self._emit(events.LossScaled(scaled, scale))

    def scaler_decided(self, parameters: Sequence[Tensor], skipped: bool) -> None:
        self._emit(events.ScalerDecided(self._monitor.nodes(parameters), skipped))
        self._monitor.stop_if_bad()

    def backward_started(self, backward: Backward) -> None:
        is_followed = self._monitor.follows_ops
        nodes = self._monitor.nodes(backward.roots) if is_followed else []
        monitor = self._monitor.start_pass(backward.stack, nodes, backward.roots)
        self._passes.append(_EnginePass(monitor, is_followed))

    def node_started(self, node: GradNode, received: Gradients) -> None:
        if not (self._passes and self._passes[-1].is_followed):
            return
        if not node.hooks and node.phase != "PyLayer" and self._monitor.explains_faults:
            self._passes[-1].unreported = received
        else:
            self._report_received(node, received)

    def node_finished(self, node: GradNode, received: Gradients, produced: Gradients) -> None:
        if not (self._passes and self._passes[-1].is_followed):
            return
        running = self._passes[-1]
        unreported, running.unreported = running.unreported, ()
        is_done = not (node.hooks or self._monitor.explains_faults) or (
            unreported and self._report_cheaply(running, node, unreported[0], produced)
        )
        if not is_done:
            self._report_received(node, unreported)
            self._report_sent(node, received, produced)
        self.reader.drop_input(node)

    def failed(self, failure: failures.Failure, error: BaseException) -> None:
        if self._passes:
            running, natives = self._passes[-1], [sketch.node() for sketch in failure.graph]
            nodes = [self.reader.mirrored(native) for native in natives if native is not None]
            self._report_received(natives[failure.failed], running.unreported)
            running.failure = _node_failure(failure, nodes)

    def backward_finished(self, backward: Backward) -> None:
        if self._passes:
            running = self._passes.pop()
            results = [self.reader.mirrored(node) for node, _ in backward.targets or ()]
            running.monitor.finish(running.failure, results)
            if running.failure is None and not self._passes:
                self._monitor.stop_if_bad()

    def _report_cheaply(
        self, running: _EnginePass, node: GradNode, gradient: Any, produced: Gradients
    ) -> bool:
        """Report a node in one call. Return False if one of its gradients needs a closer look."""
        norms, measure = running.norms, self.reader.norm
        last, norm = norms.pop((node, 0), (None, 0.0))
        if last is not gradient:
            norm = measure(gradient)
        for position, edge in enumerate(node.edges):
            if edge is not None and (sent := produced[position]) is not None:
                size = norm if sent is gradient else measure(sent)
                if not math.isfinite(size):
                    return False
                norms[edge] = sent, size
        return running.monitor.record_if_ordinary(self.reader.mirrored(node), gradient, norm)

    def _report_received(self, node: Any, received: Gradients) -> None:
        for output, gradient in enumerate(received):
            self._passes[-1].norms.pop((node, output), None)
            if gradient is not None:
                self._passes[-1].monitor.received(self.reader.mirrored(node), gradient, output)

    def _report_sent(self, native: GradNode, received: Gradients, produced: Gradients) -> None:
        monitor, node = self._passes[-1].monitor, self.reader.mirrored(native)
        for output, gradient in enumerate(received if native.hooks else ()):
            if gradient is not None:
                monitor.hooked(node, gradient, output)
        self.reader.running = native
        for position, (edge, gradient) in enumerate(zip(native.edges, produced, strict=True)):
            if edge is not None and gradient is not None:
                replay = None if node.custom else partial(_replay_backward, native, position)
                target = self.reader.mirrored(edge[0]), edge[1]
                monitor.sent(node, received, target, gradient, replay)
        self.reader.running = None


def _stack() -> RawStack:
    """The stack from the caller of the event being handled."""
    return capture(sys._getframe(3))


def _rates(optimizer: Any) -> list[float]:
    """Each parameter's learning rate. Asking a schedule for it could run the user's code."""
    rate = optimizer._learning_rate
    rate = rate if isinstance(rate, int | float) else rate.last_lr
    return [
        rate * group["learning_rate"] * vars(it).get("optimize_attr", {}).get("learning_rate", 1.0)
        for group in optimizer._param_groups
        for it in group["params"]
    ]


def _node_failure(failure: failures.Failure, nodes: Sequence[GraphNode]) -> events.NodeFailure:
    """`nodes` stand for those of `failure.graph`."""
    parameter = None if failure.parameter is None else nodes[failure.parameter]
    how = failure.phase, failure.error, failure.raised, failure.mismatch, failure.stale
    lines = failure.written_by, failure.freed_by
    return events.NodeFailure(nodes[failure.failed], *how, parameter, *lines)


def _input_names(op: Op, inputs: Sequence[Tensor]) -> Sequence[str]:
    if not op.variadic:
        return op.inputs
    *fixed, rest = op.inputs
    return [*fixed, *(f"{rest}[{n}]" for n in range(len(inputs) - len(fixed)))]


def _replay_forward(
    op: Op, attrs: Mapping[str, Any], numbers: Sequence[str], operands: Sequence[Array]
) -> Array:
    """The operands end with the attributes that are named in `numbers`."""
    count = len(operands) - len(numbers)
    changed = {name: value.item() for name, value in zip(numbers, operands[count:], strict=True)}
    result: Array = op.forward(*operands[:count], **{**attrs, **changed})
    return result


def _replay_backward(node: GradNode, position: int, gradients: Sequence[Array]) -> Array:
    edge = node.edges[position]
    wanted = [edge if index == position else None for index in range(len(node.edges))]
    received = wrap(gradients[0].astype(node.outputs[0][1].numpy))
    gradient = node.derive([received], wanted)[position]
    assert edge is not None and gradient is not None
    result: Array = conform(gradient, edge)._read().astype(gradients[0].dtype)
    return result
