"""Hands a producer's events to the checks that listen for them."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, get_type_hints

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check, CheckFactory
from sot_notebook.diagnosis.events import (
    Figures,
    GraphNode,
    PassRecord,
    Port,
    Rates,
    Replay,
    Tensor,
)
from sot_notebook.diagnosis.figures import IN_RANGE, measure, min_max_mean
from sot_notebook.diagnosis.measuring import Measurer, Measures
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.frames import RawStack

_DeferredPass: TypeAlias = tuple[int, list[float], list[Rates]]
"""A pass's number, its loss and gradient norms, and the rates of each step that followed it."""
_LONGEST_BACKLOG = 100
_METHODS: dict[type, str] = {
    get_type_hints(method)["event"]: name
    for name, method in vars(Check).items()
    if "event" in getattr(method, "__annotations__", ())
}


class Monitor:
    """What a producer reports to. The first `detailed_passes` passes are measured in full."""

    def __init__(
        self,
        reader: TensorReader,
        checks: Iterable[CheckFactory],
        guard: FaultGuard,
        detailed_passes: int = 0,
        note: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.reader = reader
        self.guard = guard
        self.note = note
        """Takes a sentence on something that could not be observed."""
        self.names = ParameterNames(reader)
        self.checks = [check(reader, self.names) for check in checks]
        self.detailed_passes = detailed_passes
        self.pass_count = 0
        self.last_pass: PassRecord | None = None
        self.last_measures: Measures | None = None
        self._last_stack: RawStack = []
        self.event_count = 0
        self.is_paused = False
        """Whether the producer is keeping a tape instead of reporting ops and nodes."""
        self.is_replaying = False
        self.why_full = ""
        """A sentence on what keeps the producer from pausing, if anything does."""
        self.after_pass: Callable[[bool], None] | None = None
        """It is told of the end of each pass, and whether that was bad."""
        self.stop: Callable[[], None] | None = None
        """In a run that is to stop at a bad step, what raises the exception."""
        self._listeners: dict[type, list[Callable[[Any], None]]] = {
            event: [getattr(check, name) for check in self._overriding(name)]
            for event, name in _METHODS.items()
        }
        self._op_tests = [check.needs_op for check in self._overriding("op_ran")]
        self._gradient_tests = [it.needs_gradient for it in self._overriding("gradient_received")]
        self._clearing_checks = self._overriding("gradients_cleared")
        self._delay_limits = [it.tolerated_delay for it in self._overriding("tolerated_delay")]
        self._backlog: list[_DeferredPass] = []
        self._backlog_limit: float = 0
        self.measurer = Measurer(reader)
        self._listeners[events.LossScaled].append(self.measurer.loss_scaled)
        self.wants_measures = bool(self._listeners[events.PassMeasured])
        self.explains_faults = any(check.explains_faults for check in self.checks)
        self.wants_gradients = bool(self._listeners[events.GradientReceived])

    @property
    def follows_ops(self) -> bool:
        """Whether any check wants to hear of ops and gradients just now."""
        if self.is_paused:
            return False
        for check in self.checks:  # noqa: SIM110 (Every op pays for this; `any` is slower.)
            if check.follows_ops:
                return True
        return False

    def ignores_clearing(self) -> bool:
        """Whether no check wants `GradientsCleared` just now. Asking is optional."""
        for check in self._clearing_checks:  # noqa: SIM110 (Asked of each parameter in each step.)
            if check.follows_clearing:
                return False
        return True

    def emit(self, event: object) -> None:
        """Give an event to the checks, unless one has failed: half a record could blame wrongly."""
        self.event_count += 1
        if self._backlog and type(event) is not events.BatchLoaded:
            self.flush()
        with self.guard:
            for listener in self._listeners[type(event)]:
                if not self.guard.has_failed:
                    listener(event)

    def can_defer(self) -> bool:
        """Whether the checks can hear of one more pass late."""
        if not self._backlog:
            self._backlog_limit = min([_LONGEST_BACKLOG, *(it() for it in self._delay_limits)])
        return len(self._backlog) < self._backlog_limit

    def defer_pass(self, figures: list[float]) -> None:
        """Keep for later a pass like the latest. `figures` are its loss and gradient norms."""
        self.pass_count += 1
        self._backlog.append((self.pass_count, figures, []))
        if self.after_pass is not None:
            self.after_pass(False)

    def defer_step(self, rates: Rates) -> bool:
        """Keep for later a step like the latest. Return False unless its pass was deferred."""
        if not self._backlog:
            return False
        _, _, steps = self._backlog[-1]
        steps.append(rates)
        return True

    def flush(self) -> None:
        """Tell the checks of the deferred passes and steps. Their verdicts need them."""
        backlog, self._backlog = self._backlog, []
        if (last := self.last_measures) is None:
            return
        for number, (loss, *found), steps in backlog:
            norms = dict(zip(last.gradient_norms, found, strict=True))
            self.last_measures = last._replace(loss=loss, gradient_norms=norms)
            self.emit(events.PassMeasured(number, self._last_stack, loss, norms, False, None))
            for rates in steps:
                self.emit(events.StepRepeated(rates))

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        """Whether any check wants `OpRan` for an op that made a node. Asking is optional."""
        for needs in self._op_tests:  # noqa: SIM110 (Every op pays for this; `any` is slower.)
            if needs(op, inputs, output):
                return True
        return False

    def needs_gradient(self, node: GraphNode) -> bool:
        """Whether any check wants to hear of what `node` receives. Asking is optional."""
        return self.explains_faults or any(needs(node) for needs in self._gradient_tests)

    def nodes(self, tensors: Iterable[Tensor]) -> list[GraphNode]:
        return [node for node in map(self.reader.node, tensors) if node is not None]

    def start_pass(
        self, stack: RawStack, nodes: Sequence[GraphNode], roots: Sequence[Tensor] = ()
    ) -> "PassMonitor":
        """A backward pass starts at `nodes`. `roots` are their tensors, if those are at hand."""
        self.pass_count += 1
        record = PassRecord(self.pass_count, stack, nodes)
        self.emit(events.BackwardStarted(record, roots, self.is_replaying))
        return PassMonitor(self, record, roots)

    def report_measures(
        self, stack: RawStack, found: Measures, backward: PassRecord | None
    ) -> None:
        """End a pass with its figures. One that was not observed in full is counted here."""
        self.flush()
        self.pass_count += backward is None
        self.measurer.pass_ended()
        self.last_measures, self._last_stack = found, stack
        number = backward.number if backward else self.pass_count
        figures = found.loss, found.gradient_norms, found.is_scaled
        self.emit(events.PassMeasured(number, stack, *figures, backward))
        if self.after_pass is not None:
            self.after_pass(not found.is_finite)

    def latest_pass(self) -> PassRecord | None:
        """Of a pass that was observed cheaply, only the parameters' norms are known.

        It is given the graph of the last full one, if that reached the same parameters.
        """
        full, measures = self.last_pass, self.last_measures
        if full is None or measures is None or full.number == self.pass_count:
            return full
        norms = measures.gradient_norms
        is_alike = norms.keys() == {node for node in full.gradients if node.parameter}
        record = PassRecord(self.pass_count, self._last_stack, full.roots if is_alike else ())
        record.gradients = dict.fromkeys(full.gradients if is_alike else ())
        for node, norm in norms.items():
            if node.parameter and (parameter := node.parameter()) is not None:
                record.gradients[node] = Figures(self.reader.layout(parameter), norm, None)
        return record

    def stop_if_bad(self) -> None:
        """Call this after a pass and after a loss scaler's decision. It may raise."""
        if self.stop and not self.guard.has_failed and any(it.must_stop() for it in self.checks):
            self.stop()

    def guard_step(self, gradients: Sequence[Tensor], stack: RawStack) -> None:
        """Call this before an optimizer's step, if the gradients may have changed. It may raise."""
        if self.stop and not (self.last_measures and self.last_measures.is_scaled):
            norms = zip(gradients, self.reader.read_together((), gradients), strict=True)
            if bad := [gradient for gradient, norm in norms if not math.isfinite(norm)]:
                self.emit(events.StepThreatened(bad, stack))
                self.stop_if_bad()

    def _overriding(self, name: str) -> list[Check]:
        return [each for each in self.checks if getattr(type(each), name) is not vars(Check)[name]]


class PassMonitor:
    """Measures the gradients of one pass. Only `received` and `finish` must be called."""

    def __init__(self, monitor: Monitor, record: PassRecord, roots: Sequence[Tensor]) -> None:
        self.record = record
        self._roots = roots
        self.nonfinite: set[GraphNode] = set()
        """The nodes that were given a NaN or an infinity, before or after their hooks."""
        self._monitor = monitor
        self._reader = monitor.reader
        self._is_detailed = record.number <= monitor.detailed_passes
        self._with_nested_pass: set[GraphNode] = set()
        self._only_sent: dict[Port, tuple[Tensor, float] | None] = {}
        """A gradient that is the only one for its port so far need not be measured twice."""

    def received(self, node: GraphNode, gradient: Tensor, output: int = 0) -> None:
        """Report the sum of all gradients for one output of `node`, before any hook."""
        if self._monitor.wants_gradients:
            self._monitor.emit(events.GradientReceived(self.record, (node, output), gradient))
        if not self._monitor.explains_faults:
            self.ran(node)
            return
        sent = self._only_sent.pop((node, output), None)
        if sent is None or sent[0] is not gradient:
            sent = gradient, self._reader.norm(gradient)
        if not self._measure(node, *sent):
            self.nonfinite.add(node)
            self._monitor.emit(events.NonFiniteReceived(self.record, (node, output), gradient))

    def hooked(self, node: GraphNode, gradient: Tensor, output: int = 0) -> None:
        """Report what the user's hooks made of the gradient that `received` was given."""
        is_finite = self._measure(node, gradient, self._reader.norm(gradient))
        self.nonfinite.update(() if is_finite else [node])
        self._monitor.emit(events.GradientHooked(self.record, (node, output), gradient, is_finite))

    def sent(
        self,
        node: GraphNode,
        received: Sequence[Tensor | None],
        target: Port,
        gradient: Tensor,
        replay: Replay | None = None,
        sources: Callable[[], events.Array] | None = None,
    ) -> None:
        """Report one of the gradients that `node` produced: all of them in turn, or none."""
        if node in self._with_nested_pass:
            return
        self.record.known_senders.add(node)
        norm = self._reader.norm(gradient)
        self._only_sent[target] = None if target in self._only_sent else (gradient, norm)
        if not math.isfinite(norm):
            event = events.NonFiniteSent(
                self.record, node, received, target, gradient, replay, sources
            )
            self._monitor.emit(event)

    def record_if_ordinary(self, node: GraphNode, gradient: Tensor, norm: float) -> bool:
        """Record cheaply a node with no hook that received `gradient` and sent only finite ones.

        Return False if the caller must report it through `received` and `sent` instead.
        """
        if in_range := IN_RANGE[0] < norm < IN_RANGE[1]:
            if self._monitor.wants_gradients:
                self._monitor.emit(events.GradientReceived(self.record, (node, 0), gradient))
            self._measure(node, gradient, norm)
            self.record.known_senders.add(node)
        return in_range

    def ran(self, node: GraphNode) -> None:
        """Report that `node` ran, though its gradient may not have been seen."""
        self.record.gradients.setdefault(node, None)

    def ran_nested_pass(self, node: GraphNode, inner: Sequence[GraphNode]) -> None:
        self._with_nested_pass.add(node)
        self.record.known_senders.discard(node)
        self._monitor.emit(events.NestedPassRan(self.record, node, inner))

    def finish(
        self, failure: events.NodeFailure | None = None, results: Sequence[GraphNode] = ()
    ) -> None:
        monitor, record, roots, self._roots = self._monitor, self.record, self._roots, ()
        self._only_sent.clear()
        if not monitor.guard.has_failed:
            record.failure, monitor.last_pass = failure, record
            monitor.names.find(events.reachable(record.roots) if failure else record.gradients)
            monitor.emit(events.BackwardFinished(record, results))
        if monitor.wants_measures and not monitor.guard.has_failed:
            found = {} if failure else record.gradients
            parameters = {node: figures for node, figures in found.items() if node.parameter}
            measures = monitor.measurer.measure_observed(roots, parameters, not results)
            monitor.report_measures(record.stack, measures, record)

    def _measure(self, node: GraphNode, gradient: Tensor, norm: float) -> bool:
        """Record a gradient's figures, and return whether it is finite."""
        layout = self._reader.layout(gradient)
        if IN_RANGE[0] < norm < IN_RANGE[1]:
            extremes = min_max_mean(self._reader.array(gradient)) if self._is_detailed else None
            self.record.gradients[node] = Figures(layout, norm, extremes)
            return True
        figures = self.record.gradients[node] = measure(self._reader.array(gradient), layout)
        return not (figures.nans or figures.infs)
