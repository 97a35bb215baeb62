"""The `nonfinite` verdict: a NaN or an infinity reached a loss or a parameter's gradient."""

import math
from collections.abc import Iterator, Sequence

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check, Verdict, place
from sot_notebook.diagnosis.ops import COMPILED_REGION, OpKind
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack
from sot_notebook.support.words import counted
from sot_notebook.trace.stacks import user_line

from . import wording
from .abandoned import AbandonedLosses
from .backward import BackwardTracer
from .forward import ForwardTracer
from .origins import Origin

_SKIPS_BEFORE_ALARM = 3


class NonFiniteValues(Check):
    """Explains the first bad pass. The weights are bad after it, so later ones are only counted."""

    looks_for = "NaN"

    def __init__(self, reader: TensorReader, names: ParameterNames) -> None:
        super().__init__(reader, names)
        self._forward = ForwardTracer(reader)
        self._abandoned = AbandonedLosses(self._forward, names)
        self._stopped: list[Verdict] = []
        """On the calls that refused a NaN, and the steps that were kept from applying one."""
        self._is_threatened = self._awaits_scaler = False
        self._was_ever_bad = self._has_unexplained = False
        self._passes = 0
        self._latest_step: tuple[RawStack, float] | None = None
        self._running: dict[events.PassRecord, BackwardTracer] = {}
        self._first_bad: BackwardTracer | None = None
        self._later_bad = 0
        self._notes: list[str] = []
        self._skipped = self._skipped_in_a_row = 0
        self._first_skipped: BackwardTracer | None = None
        """The first pass of the latest series of steps that a loss scaler skipped."""
        self._step_start, self._step_has_ended = 1, False

    def needs_op(self, op: OpKind, inputs: Sequence[events.Tensor], output: events.Tensor) -> bool:
        forward = self._forward
        if forward.taints.has_any(inputs) or forward.rows.batches.has_any(inputs):
            return True
        return bool(self._abandoned.just_tested) or not math.isfinite(self.reader.norm(output))

    def op_ran(self, event: events.OpRan) -> None:
        if self._first_bad is None:
            self._forward.op_ran(event)
            if self._forward.taints or self._abandoned.just_tested:
                self._abandoned.op_ran(event)

    def tensor_created(self, event: events.TensorCreated) -> None:
        if self._first_bad is None:
            self._forward.created(*event)

    def graph_cut(self, event: events.GraphCut) -> None:
        if event.result is not None:
            self._forward.inherit(event.result, [event.tensor, event.result])
            if event.how != "copy" and event.result is not event.tensor:
                self._forward.rows.inherit(event.result, event.tensor)
        elif self._first_bad is None:
            self._abandoned.read(event.tensor, event.stack)

    def call_raised(self, event: events.CallRaised) -> None:
        if event.refused and self._first_bad is None:
            origins = [o for it in event.refused for o in self._forward.explain(it, event.stack)]
            origins = [it for it in origins if not it.deliberate] or origins
            self._explain_further(origins)
            self._stopped += wording.of_refusal(event, origins, self._passes, self.names)

    def tensor_written(self, event: events.TensorWritten) -> None:
        self._forward.inherit(*event)
        self._forward.rows.written(*event)

    def tensor_copied(self, event: events.TensorCopied) -> None:
        self._forward.inherit(event.copy, [event.original])
        self._forward.rows.inherit(*event)

    def batch_loaded(self, event: events.BatchLoaded) -> None:
        if self._first_bad is None:
            self._forward.loaded(event)

    def step_threatened(self, event: events.StepThreatened) -> None:
        origins = [o for it in event.gradients for o in self._forward.explain(it, event.stack)]
        self._stopped += wording.of_step(origins, self._passes, self.names)
        self._is_threatened = bool(origins)

    def pass_measured(self, event: events.PassMeasured) -> None:
        self._passes = self._abandoned.passes = event.number
        self._awaits_scaler = event.is_scaled
        is_finite = all(map(math.isfinite, event.gradient_norms.values()))
        self._has_unexplained |= not (is_finite or event.is_scaled)

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        if event.epsilon is not None and (event.stack, event.epsilon) != self._latest_step:
            self._latest_step = event.stack, event.epsilon
            self._forward.epsilons[self.reader.ops.caller(event.stack)] = event.epsilon
        # An op may have made a gradient non-finite since the pass. The optimizer passes that on.
        if self._forward.taints.has_any(event.gradients):
            for parameter, gradient in zip(event.parameters, event.gradients, strict=True):
                self._forward.inherit(parameter, [parameter, gradient])

    def loss_scaled(self, event: events.LossScaled) -> None:
        for origin in self._forward.taints.get(event.scaled) or ():
            node = self.reader.node(event.scaled)
            origin.made_by_scaler |= origin.node is not None and origin.node.reference() is node

    def backward_started(self, event: events.BackwardStarted) -> None:
        backward, traces_origins = event.backward, self._first_bad is None
        if self._step_has_ended:
            self._step_start, self._step_has_ended = backward.number, False
        self._passes = backward.number
        self._abandoned.backward_started(backward)
        loss = [
            origin
            for root in event.roots
            # Elements of a larger root may be dropped by the gradient that comes with it.
            if traces_origins and math.prod(self.reader.layout(root)[0]) == 1
            for origin in self._forward.explain(root, backward.stack)
        ]
        self._running[backward] = BackwardTracer(backward, self._forward, loss, traces_origins)
        self._forward.repeats.clear()

    def nonfinite_received(self, event: events.NonFiniteReceived) -> None:
        self._running[event.backward].received(event)

    def gradient_hooked(self, event: events.GradientHooked) -> None:
        self._running[event.backward].hooked(event)

    def nonfinite_sent(self, event: events.NonFiniteSent) -> None:
        self._running[event.backward].sent(event)

    def nested_pass_ran(self, event: events.NestedPassRan) -> None:
        self._running[event.backward].ran_nested_pass(event)

    def backward_finished(self, event: events.BackwardFinished) -> None:
        tracer = self._running.pop(event.backward)
        tracer.finish(event.results)
        self._abandoned.backward_finished(event.backward)
        if tracer.harmed or tracer.loss:
            self._later_bad += self._first_bad is not None
            self._first_bad, self._was_ever_bad = self._first_bad or tracer, True
            self._explain_further(tracer.culprits())

    def scaler_decided(self, event: events.ScalerDecided) -> None:
        """A skipped step did no harm, so the alarm for its passes is taken back."""
        self._step_has_ended = True
        if event.skipped:
            self.looks_for = ""  # There was one, though it did no harm.
        self._skipped += event.skipped
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if event.skipped else 0
        bad = self._first_bad
        in_this_step = bad is not None and bad.record.number >= self._step_start
        if event.skipped and bad and in_this_step and set(event.parameters) & set(bad.harmed):
            is_first = self._skipped_in_a_row == 1
            self._first_skipped = bad if is_first else self._first_skipped or bad
            self._first_bad, self._later_bad = None, 0

    def verdicts(self) -> Iterator[Verdict]:
        bad = self._first_bad or self._beyond_the_scaler()
        found = [*(wording.of_pass(bad, self.names) if bad else ()), *self._stopped]
        if loss := self._abandoned.first():
            told = {user_line(verdict.stack) for verdict in found}
            given_up = wording.of_abandoned(loss, self.names)
            found += (verdict for verdict in given_up if user_line(verdict.stack) not in told)
        return iter(found)

    def must_stop(self) -> bool:
        is_applied = self._first_bad is not None and not self._awaits_scaler
        return is_applied or self._is_threatened or self._beyond_the_scaler() is not None

    def forget(self) -> None:
        if self._beyond_the_scaler():
            self._skipped_in_a_row = 0
        self._first_bad, self._stopped, self._is_threatened = None, [], False
        self._abandoned.forget()

    def gaps(self) -> Iterator[str]:
        if self._has_unexplained and not self._was_ever_bad:
            yield (
                "A parameter's grad held a NaN or an infinity that no observed node sent it. It "
                "may have come from another process, or from before the run."
            )

    def notes(self) -> Iterator[str]:
        yield from self._notes
        if self._later_bad:
            passes = counted(self._later_bad, "pass", "passes")
            yield f"{passes} after the first bad one had non-finite gradients too."
        if self._skipped:
            culprits = self._first_skipped.culprits() if self._first_skipped else []
            source = f", made at {place(culprits[0].stack)}" if culprits else ""
            steps = counted(self._skipped, "step")
            yield f"The loss scaler skipped {steps} because of non-finite gradients{source}."

    def _beyond_the_scaler(self) -> BackwardTracer | None:
        """The first of the steps being skipped, if they are several and no scale can cure them."""
        skipped = self._first_skipped if self._skipped_in_a_row >= _SKIPS_BEFORE_ALARM else None
        return skipped if skipped and any(map(_arises_at_any_scale, skipped.culprits())) else None

    def _explain_further(self, origins: Sequence[Origin]) -> None:
        """Find out what must be known while the user's variables and compiled calls exist."""
        self.names.find(filter(None, (origin.parameter for origin in origins)))
        for origin in origins:
            self._look_inside(origin)
            for it in filter(None, (origin, origin.cause)):
                if it.rows_of is not None and not it.samples:
                    it.variable = self.names.variable_of(it.rows_of())

    def _look_inside(self, origin: Origin) -> None:
        """If the origin is a compiled graph, move it to the op in there that is at fault."""
        backward, node = origin.phase == "derivative", origin.node and origin.node.reference()
        if origin.kind not in ("made", "unmasked") or not node:
            return
        found = []
        for call in self.reader.compiled_calls():
            is_call = origin.op == COMPILED_REGION and call.stack is origin.stack
            if node in call.nodes if backward else is_call:
                inner = _origins_in(call, backward)
                # The eager backend leaves each op its own node.
                inner = [it for it in inner if origin.op in (it.op, COMPILED_REGION)]
                found += [(call, first) for first in inner[:1]]
        # If two graphs of a region each have a fault, nothing shows which of them did the harm.
        if len(found) == 1:
            call, first = found[0]
            has_line = len(first.stack) > len(call.stack)
            self._notes.append(
                f"The {'line' if has_line else 'op'} inside the compiled region called at "
                f"{place(origin.stack)} was found by running its graph again, op by op, on copies "
                "of its inputs."
            )
            region = next((it for it in call.nodes if it.op == COMPILED_REGION), None)
            origin.move_to(first, region, has_line)


def _origins_in(call: events.CompiledCall, backward: bool) -> list[Origin]:
    """The ops of a compiled graph that make an output, or an input's gradient, non-finite."""
    if (repeated := call.repeat(NonFiniteValues, backward)) is None:
        return []
    check, outputs = repeated
    if backward:
        found = check._first_bad.culprits() if check._first_bad else []
    else:
        found = [origin for output in outputs for origin in check._forward.explain(output, [])]
    own = (origin for origin in found if origin.kind != "earlier" and not origin.deliberate)
    return sorted(own, key=lambda origin: origin.order)


def _arises_at_any_scale(origin: Origin) -> bool:
    """Whether no loss scale can cure it, as holds for all that comes before the scaling."""
    before_scaling = origin.phase == "forward" and not origin.made_by_scaler
    return before_scaling or origin.singularity is not None or origin.kind != "made"
