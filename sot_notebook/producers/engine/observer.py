"""Passes the engine's events on to a `diagnosis.Monitor`."""

import math
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from sot_notebook import diagnosis
from sot_notebook.diagnosis.events import Array, How
from sot_notebook.diagnosis.shield import shielded
from sot_notebook.engine.autograd.failures import Failure
from sot_notebook.engine.autograd.passes import Backward, conform
from sot_notebook.engine.core import observers
from sot_notebook.engine.core.nodes import Edge, Gradients, GradNode, OpNode
from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, wrap
from sot_notebook.engine.ops.table import Op
from sot_notebook.engine.optimizer import events
from sot_notebook.producers.engine.postmortem import translate_failure
from sot_notebook.producers.engine.reader import Reader, spelled
from sot_notebook.support.frames import RawStack, capture

_Listener = TypeVar("_Listener")

_CUTS: dict[str, How] = {
    "detach": "detach",
    "data": "detach",
    "stop_gradient": "stop_gradient",
    "numpy": "numpy",
    "item": "item",
    "float": "item",
    "to_tensor": "copy",
    "tolist": "item",
}


@contextmanager
def observing(diagnoser: diagnosis.Diagnoser) -> Iterator[None]:
    """Report what the engine does in this thread to `diagnoser`."""
    reader = Reader()
    observer = _Observer(reader, diagnoser.monitor(reader))
    with ExitStack() as stack:
        stack.callback(reader.close)
        stack.enter_context(observers.observing(observer))
        stack.enter_context(_listening(events.step_listeners, observer.stepped))
        stack.enter_context(_listening(events.scaler_listeners, observer.scaled))
        yield


@contextmanager
def _listening(listeners: list[_Listener], listener: _Listener) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


@dataclass(slots=True)
class _Running:
    """A backward pass in progress. A hook may start another inside it."""

    events: diagnosis.BackwardPass
    failure: diagnosis.Failure | None = None
    unreported: Gradients = ()
    """What the running node received, if that is left to be reported with what it sends."""
    norms: dict[Edge, tuple[Tensor, float]] = field(default_factory=dict)
    """The last gradient sent along each edge. If it stays the only one, it is measured once."""


class _Observer(observers.Observer):
    # An optimizer's writes are looked up when they are needed.
    sees_bookkeeping = False

    def __init__(self, reader: Reader, monitor: diagnosis.Monitor) -> None:
        self._reader = reader
        self._monitor = monitor
        self.faults = monitor.faults
        self._thread = threading.get_ident()
        self._passes: list[_Running] = []

    @shielded
    def op(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        output: Tensor,
        node: GradNode | None,
    ) -> None:
        if isinstance(node, OpNode):
            if self._monitor.ordinary(self._reader.made(node, inputs[0]), inputs, output):
                return
        # A tensor filled with an integer is finite, and owes nothing to another tensor.
        elif type(attrs.get("value")) is int:
            return
        stack = _stack() if node is None else node.stack
        if op.name == "to_tensor":
            self._monitor.created(output, stack)
            return
        name, operands = spelled(op, attrs)
        named = dict(zip(_input_names(op, inputs), inputs, strict=False))
        call = diagnosis.Call(
            name,
            stack,
            {**named, **operands},
            (output,),
            () if node is None else (self._reader.record(node),),
            partial(_replay_forward, op, attrs, list(operands)),
            None if state.grad_enabled else state.grad_switch,
        )
        self._monitor.forward(call)

    @shielded
    def pylayer(
        self, node: GradNode | None, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        if node is not None:
            named = {f"input {position}": tensor for position, tensor in enumerate(inputs)}
            record = self._reader.record(node)
            self._monitor.forward(diagnosis.Call(record.op, node.stack, named, outputs, [record]))

    @shielded
    def write(self, target: Tensor, source: Tensor) -> None:
        self._monitor.written(target, source)

    @shielded
    def cut(self, tensor: Tensor, how: str, result: object) -> None:
        kept = result if isinstance(result, Tensor) else None
        if how == "to_tensor" and kept is not None and not kept.stop_gradient:
            # `Parameter(x)` or `p.data = x`: to the diagnosis, a copy that is then written in.
            copy = kept._alias()
            self._monitor.cut(tensor, "copy", _stack(), copy)
            self._monitor.written(kept, copy)
        else:
            self._monitor.cut(tensor, _CUTS[how], _stack(), kept)

    @shielded
    def backward_started(self, backward: Backward) -> None:
        self._passes.append(_Running(self._monitor.backward(backward.roots, backward.stack)))

    def node_started(self, node: GradNode, received: Gradients) -> None:
        if self._passes and not node.hooks and node.phase != "PyLayer":
            self._passes[-1].unreported = received
        elif self._passes:
            self._report_received(node, received)

    @shielded
    def node_finished(self, node: GradNode, received: Gradients, produced: Gradients) -> None:
        if not self._passes:
            return
        running = self._passes[-1]
        unreported, running.unreported = running.unreported, ()
        if not unreported or not self._is_ordinary(running, node, unreported[0], produced):
            self._report_received(node, unreported)
            self._report_sent(node, received, produced)
        if node.edges:
            self._reader.drop_input(node)

    @shielded
    def failed(self, failure: Failure, error: BaseException) -> None:
        if self._passes:
            running = self._passes[-1]
            nodes = [sketch.node() for sketch in failure.graph]
            records = [self._reader.record(node) for node in nodes if node is not None]
            self._report_received(failure.graph[failure.failed].node(), running.unreported)
            running.failure = translate_failure(failure, records)

    @shielded
    def backward_finished(self, backward: Backward) -> None:
        if self._passes:
            running = self._passes.pop()
            results = [self._reader.record(node) for node, _ in backward.targets or ()]
            self._monitor.finished(running.events, running.failure, results)

    @shielded
    def stepped(self, parameters: Sequence[Tensor]) -> None:
        if threading.get_ident() == self._thread:
            self._monitor.optimizer_stepped(parameters, (held._grad for held in parameters))

    @shielded
    def scaled(self, event: events.ScalerEvent) -> None:
        if event.kind != "scaled" and threading.get_ident() == self._thread:
            self._monitor.scaler_decided(event.parameters, skipped=event.kind == "skipped")

    def _is_ordinary(
        self, running: _Running, node: GradNode, gradient: Any, produced: Gradients
    ) -> bool:
        """Report a node in one event, unless one of its gradients needs a closer look."""
        norms, measure = running.norms, self._reader.norm
        last, norm = norms.pop((node, 0), (None, 0.0))
        if last is not gradient:
            norm = measure(gradient)
        for position, edge in enumerate(node.edges):
            if edge is not None and (sent := produced[position]) is not None:
                size = norm if sent is gradient else measure(sent)
                if not math.isfinite(size):
                    return False
                norms[edge] = sent, size
        return running.events.ordinary(self._reader.record(node), gradient, norm)

    @shielded
    def _report_received(self, node: Any, received: Gradients) -> None:
        for output, gradient in enumerate(received):
            self._passes[-1].norms.pop((node, output), None)
            if gradient is not None:
                self._passes[-1].events.received(self._reader.record(node), gradient, output)

    def _report_sent(self, node: GradNode, received: Gradients, produced: Gradients) -> None:
        backward, record = self._passes[-1].events, self._reader.record(node)
        for output, gradient in enumerate(received if node.hooks else ()):
            if gradient is not None:
                backward.hooked(record, gradient, output)
        self._reader.running = node
        for position, (edge, gradient) in enumerate(zip(node.edges, produced, strict=True)):
            if edge is not None and gradient is not None:
                replay = None if record.custom else partial(_replay_backward, node, position)
                target = self._reader.record(edge[0]), edge[1]
                backward.sent(record, received, target, gradient, replay)
        self._reader.running = None


def _stack() -> RawStack:
    """The stack from the engine function that caused the event being handled."""
    return capture(sys._getframe(5))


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
