"""Follows each parameter and optimizer through a run, for the checks that warn about training."""

import itertools
from collections import deque
from collections.abc import Mapping, Sequence

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check
from sot_notebook.diagnosis.events import GraphNode, Rates, Tensor
from sot_notebook.diagnosis.ops import NO_OP, OpKind
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.diagnosis.training.records import (
    ENOUGH_STEPS,
    Moment,
    OptimizerHistory,
    ParameterHistory,
    Update,
)
from sot_notebook.diagnosis.training.updates import counts_until_due, is_due, measure_updates
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import OwnReference, WeakIdentityMap

_NUMBERS = (int, float)
_MOST_OPTIMIZERS = _MOST_BACKWARD_CALLS = 64
_MOST_PASSES_A_STEP = 128
_ROUTING = frozenset({"topk", "argmax", "multinomial"})


class TrainingHistory(Check):
    """Listens as a check does, before the others, and gives no verdict."""

    def __init__(self, reader: TensorReader, names: ParameterNames, detailed_passes: int) -> None:
        super().__init__(reader, names)
        self.early_steps = max(detailed_passes, ENOUGH_STEPS + 1)
        self.passes = 0
        self.is_early = self.follows_clearing = True
        """Whether the latest loop is in its first steps, when looking closely is allowed."""
        self.loop_start = 0
        """The passes before that loop. A new optimizer or `backward()` call starts one."""
        self.optimizers: deque[OptimizerHistory] = deque(maxlen=_MOST_OPTIMIZERS)
        self.reached: list[ParameterHistory] = []
        """The parameters that the latest pass reached."""
        self.observed: events.PassRecord | None = None
        """The latest pass whose graph was observed."""
        self.stepping: OptimizerHistory | None = None
        """The optimizer of the latest `OptimizerStepped`, if that step counts."""
        self.latest: OptimizerHistory | None = None
        """The optimizer that took the latest step that counts."""
        self.updates: Mapping[ParameterHistory, Update] = {}
        """What the latest step did, if that was measured."""
        self.marked_pass = 0
        """A check sets this to the present pass, to keep it in the timeline for good."""
        self._last_to_step: OptimizerHistory | None = None
        self._is_routed = False
        """Whether a layer has chosen among alternatives since the latest pass."""
        self._parameters: WeakIdentityMap[ParameterHistory] = WeakIdentityMap()
        self._optimizers: WeakIdentityMap[OptimizerHistory] = WeakIdentityMap()
        self._reached: dict[GraphNode, ParameterHistory] = {}
        self._order = itertools.count()
        self._backward_calls: deque[RawStack] = deque(maxlen=_MOST_BACKWARD_CALLS)
        self.get = self._parameters.get

    @property
    def steps(self) -> int:
        """How many steps the busiest optimizer took."""
        return max((optimizer.steps for optimizer in self.optimizers), default=0)

    def held(self) -> list[ParameterHistory]:
        """The parameters of the optimizers that have stepped."""
        stepped = (optimizer for optimizer in self.optimizers if optimizer.steps)
        return [*dict.fromkeys(it for optimizer in stepped for it in optimizer.parameters)]

    def forget(self) -> None:
        self._backward_calls.clear()  # A cell that is run again has code that compares equal.

    def tolerated_delay(self) -> float:
        if self.is_early:
            return 0
        counts = self.passes - self.loop_start, self.latest.steps if self.latest else 0
        return min(map(counts_until_due, counts))

    def parameter_made(self, event: events.ParameterMade) -> None:
        self._of(event.tensor).made = self._now(event.stack)

    def tensor_frozen(self, event: events.TensorFrozen) -> None:
        self._of(event.tensor).frozen = self._now(event.stack)

    def optimizer_made(self, event: events.OptimizerMade) -> None:
        optimizer = self._optimizers.get_or_make(event.optimizer, self._new_optimizer)
        optimizer.made, optimizer.parameters = (
            self._now(event.stack),
            [*map(self._of, event.parameters)],
        )
        for parameter in optimizer.parameters:
            parameter.optimizer = optimizer
        self._start_loop()

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return op.name in _ROUTING

    def op_ran(self, event: events.OpRan) -> None:
        if event.op.name in _ROUTING and event.layer:
            self._is_routed = True

    def gradients_cleared(self, event: events.GradientsCleared) -> None:
        if self.is_early:
            for parameter in filter(None, map(self.get, event.parameters())):
                parameter.cleared_at = parameter.cleared_at or event.stack

    def pass_measured(self, event: events.PassMeasured) -> None:
        number, reached, known = event.number, {}, self._reached
        if event.stack not in self._backward_calls:
            self._backward_calls.appendleft(event.stack)
            self._start_loop()
        figures = event.backward.gradients if event.backward else {}
        for node, norm in event.gradient_norms.items():
            if (it := known.get(node)) is None:
                if node.parameter is None or (tensor := node.parameter()) is None:
                    continue
                it = self._of(tensor)
                it.node, it.layout = node, self.reader.layout(tensor)
            if not norm and (exact := figures.get(node)):
                norm = exact.norm or 0.0  # The squares of a tiny gradient underflow.
            it.last_pass, it.norm, it.cleared_at = number, norm, None
            it.passes += 1
            it.zero_passes += not norm
            if norm > it.largest_norm:
                it.largest_norm = norm
            reached[node] = it
        self.passes, self.reached, self._reached = number, [*reached.values()], reached
        for it in self.reached if self._is_routed else ():
            it.is_routed = True
        self.observed, self._is_routed = event.backward or self.observed, False
        steps, age = self.latest.loop_steps if self.latest else 0, number - self.loop_start
        self.is_early = steps <= self.early_steps >= age / _MOST_PASSES_A_STEP
        self.follows_clearing = self.is_early
        if is_due(age, self.early_steps):
            idle = [it for it in self.reached if not (it.optimizer and it.optimizer.steps)]
            if updates := idle and measure_updates(self.reader, idle, (self, number), False):
                self.updates = self.updates if self.latest else updates

    def scaler_decided(self, event: events.ScalerDecided) -> None:
        for node in event.parameters[:1] if event.skipped else ():
            parameter = self.get(node.parameter()) if node.parameter else None
            if parameter and parameter.optimizer:
                parameter.optimizer.was_skipped = True

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        self.stepping = None
        if event.optimizer is None:
            return
        optimizer = self._optimizers.get_or_make(event.optimizer, self._new_optimizer)
        self._last_to_step = optimizer
        if optimizer.last_pass == self.passes:
            return
        if (identities := [*map(id, event.parameters)]) != optimizer.identities:
            optimizer.identities = identities
            self._hold(optimizer, event.parameters)
        optimizer.stack = event.stack
        optimizer.had_gradients = [gradient is not None for gradient in event.gradients]
        self._count_step(optimizer, event.rates)

    def step_repeated(self, event: events.StepRepeated) -> None:
        self.stepping = None
        if (optimizer := self._last_to_step) and optimizer.last_pass != self.passes:
            self._count_step(optimizer, event.rates)
            self.updates = {}

    def parameters_updated(self, event: events.ParametersUpdated) -> None:
        if (optimizer := self.stepping) is None:
            return
        self.updates = {}
        if is_due(optimizer.steps, self.early_steps):
            clock = optimizer, optimizer.steps
            self.updates = measure_updates(self.reader, optimizer.parameters, clock, True)

    def _count_step(
        self,
        optimizer: OptimizerHistory,
        rates: Rates,
    ) -> None:
        since, optimizer.last_pass = optimizer.last_pass, self.passes
        optimizer.steps += 1
        optimizer.loop_steps += 1
        self.stepping = self.latest = optimizer
        for it, has_gradient in zip(optimizer.parameters, optimizer.had_gradients, strict=True):
            it.steps_with_gradient += has_gradient
            if it.last_pass > since:
                it.steps_reached += 1
                if not has_gradient or it.cleared_at:
                    it.steps_cleared += 1
                    it.last_cleared_at = it.cleared_at or it.last_cleared_at
        are_floats = set(map(type, rates)) == {float}
        if are_floats and rates == optimizer.steady_rates:
            optimizer.is_warming_up = False
        else:
            self._note_rates(optimizer, rates)
            optimizer.steady_rates = rates if are_floats and all(rates) else None

    def _start_loop(self) -> None:
        self.loop_start, self.is_early, self.follows_clearing = self.passes, True, True
        for optimizer in filter(None, [self.latest, *self.optimizers]):
            optimizer.loop_steps = 0

    def _note_rates(self, optimizer: OptimizerHistory, given: Rates) -> None:
        rates = [rate if isinstance(rate, _NUMBERS) else None for rate in given]
        if optimizer.steps <= self.early_steps and None in rates:
            tensors = {id(it): it for it in given if [*self.reader.tensors_of(it)]}
            read = dict(
                zip(tensors, self.reader.read_together([*tensors.values()], ()), strict=True)
            )
            rates = [read.get(id(it), rate) for it, rate in zip(given, rates, strict=True)]
        largest = None
        for it, rate in zip(optimizer.parameters, rates, strict=False):
            it.rate = rate
            it.steps_at_rate_zero = it.steps_at_rate_zero + 1 if rate == 0 else 0
            if rate is not None:
                if rate > it.largest_rate:
                    it.largest_rate = rate
                if largest is None or rate > largest:
                    largest = rate
        previous, optimizer.rate = optimizer.rate, largest
        optimizer.is_warming_up = previous is not None and (largest or 0) > previous

    def _hold(self, optimizer: OptimizerHistory, tensors: Sequence[Tensor]) -> None:
        optimizer.parameters = [*map(self._of, tensors)]
        for it, tensor in zip(optimizer.parameters, tensors, strict=True):
            it.optimizer, it.is_trainable = optimizer, self.reader.is_trainable(tensor)
            if not it.passes and self.reader.is_readable(tensor):
                it.layout = shape, dtype = self.reader.layout(tensor)
                it.node.label = f"an unnamed {dtype}{list(shape)}"
                it.node = self.reader.node(tensor) or it.node
        self.names.find(it.node for it in optimizer.parameters)

    def _of(self, tensor: Tensor) -> ParameterHistory:
        if (found := self.get(tensor)) is None:
            reference = OwnReference(tensor)
            # A frozen parameter has no node of its own, and needs one to be named.
            stand_in = GraphNode("", NO_OP, [], parameter=reference, label="an unnamed parameter")
            found = self._parameters[tensor] = ParameterHistory(reference, stand_in)
        return found

    def _new_optimizer(self, optimizer: object) -> OptimizerHistory:
        self.optimizers.append(OptimizerHistory(type(optimizer).__name__))
        return self.optimizers[-1]

    def _now(self, stack: RawStack) -> Moment:
        return Moment(next(self._order), stack)
