"""Diagnoses one run: sets up the checks, and gathers their verdicts into a `Diagnosis`."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Literal, TypeAlias

from sot_notebook.diagnosis.causes import without_symptoms
from sot_notebook.diagnosis.check import Check, CheckFactory, Verdict
from sot_notebook.diagnosis.checks import CHECKS, TRAINING_CHECKS
from sot_notebook.diagnosis.checks.missing_gradient import MissingGradient
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.diagnosis.replicas import ReplicaRecorder
from sot_notebook.diagnosis.report import ReportBuilder
from sot_notebook.diagnosis.step_inputs import StepInputs
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.diagnosis.timeline import TimelineRecorder
from sot_notebook.diagnosis.training.check import sharing_history
from sot_notebook.diagnosis.training.history import TrainingHistory
from sot_notebook.diagnosis.training.records import ENOUGH_STEPS
from sot_notebook.support.faults import FaultGuard, Interruption
from sot_notebook.support.frames import traceback_frames
from sot_notebook.support.words import listed
from sot_notebook.trace.backward import (
    DEFAULT_DETAILED_PASSES,
    TRAINING_FAULT,
    WARNING_KINDS,
    Diagnosis,
)
from sot_notebook.trace.log import PYTHON
from sot_notebook.trace.stacks import user_line

BadStepFactory: TypeAlias = Callable[[tuple[Tensor, ...], str], Interruption]
"""Makes the exception for a bad step from the tensors that entered it, and what it has damaged."""
_MOST_EARLIER = 32


class Diagnoser:
    """One run, in bounded memory. After `detailed_passes`, gradients are measured by norm only."""

    def __init__(
        self,
        producer: Literal["engine", "paddle", "torch"],
        environment: str = PYTHON,
        detailed_passes: int = DEFAULT_DETAILED_PASSES,
        ignore: Collection[str] = (),
        is_rank: bool = False,
    ) -> None:
        if detailed_passes < 0:
            raise ValueError(f"detailed_passes must be 0 or more, not {detailed_passes}")
        self.producer = producer
        readers = [*TRAINING_CHECKS, TimelineRecorder]
        readers += [ReplicaRecorder] if is_rank and "ranks-differ" not in ignore else []
        self.checks: list[CheckFactory] = [*CHECKS, *sharing_history(readers, detailed_passes)]
        """It may be changed until a producer is attached."""
        self.catch_up: Callable[[Exception | None], object] = lambda _: None
        """Has the producer report all that is pending, and the exception. The producer sets it."""
        self.after_pass: Callable[[bool], None] | None = None
        """As for `Monitor`. It may be set until a producer is attached."""
        self._bad_step: BadStepFactory | None = None
        self._earlier: dict[object, tuple[float, Verdict]] = {}
        """The verdicts that checks were told to forget, with their ranks."""
        self._environment = environment
        self._detailed_passes = detailed_passes
        self._gaps: dict[str, None] = {}
        self._remarks: dict[str, None] = {}
        self._monitor: Monitor | None = None
        self._ignore = ignore
        if ignore:
            self.remark(f"As asked, {listed([*ignore])} warnings are not shown.")

    def monitor(self, reader: TensorReader) -> Monitor:
        """What the producer reports to, given its way of reading tensors."""
        guard = FaultGuard(self._stop)
        self._monitor = Monitor(reader, self.checks, guard, self._detailed_passes, self.note)
        self._monitor.after_pass = self.after_pass
        self._monitor.stop = self._raise_bad_step if self._bad_step else None
        return self._monitor

    @property
    def event_count(self) -> int:
        return self._monitor.event_count if self._monitor else 0

    @property
    def has_failed(self) -> bool:
        return self._monitor is not None and self._monitor.guard.has_failed

    def stop_at_bad_step(self, bad_step: BadStepFactory) -> None:
        """Raise what `bad_step` makes before an optimizer applies a NaN. Ask before attaching."""
        self._bad_step = bad_step
        self.checks.append(StepInputs)

    def code_ended(self, error: BaseException | None) -> None:
        """The user's block or cell has ended, with or without an exception."""
        if (monitor := self._monitor) is None:
            return
        fault = None if isinstance(error, Interruption) else error
        monitor.names.finished_frames = traceback_frames(error) if error else []
        try:
            self.catch_up(fault if isinstance(fault, Exception) else None)
        finally:
            monitor.names.finished_frames = []

    def go_on(self) -> None:
        """The verdicts so far have been shown. Keep them, and look for a first fault again."""
        for check in self._monitor.checks if self._monitor else ():
            for verdict in () if check.is_about_whole_run else check.verdicts():
                place = verdict.kind, verdict.stack, verdict.samples
                self._earlier.setdefault(place, (_rank(check, verdict), verdict))
            check.forget()
        self._earlier = dict([*self._earlier.items()][-_MOST_EARLIER:])

    def note(self, sentence: str) -> None:
        """Tell the user what could not be observed. The headline then rules nothing out."""
        self._gaps[sentence] = None

    def remark(self, sentence: str) -> None:
        """Tell the user of something that the framework did, and that is no verdict."""
        self._remarks[sentence] = None

    def finish(self, title: str = "", error: str | None = None, whole: bool = True) -> Diagnosis:
        """The run so far. Unless it is to be `whole`, verdicts from before `go_on` are left out."""
        run = self.producer, self._environment, title
        if (monitor := self._monitor) is None:
            return Diagnosis(*run, notes=tuple(self._gaps), error=error, has_gaps=bool(self._gaps))
        monitor.flush()
        ranked = [(_rank(check, it), it) for check in monitor.checks for it in check.verdicts()]
        ranked[:0] = self._earlier.values() if whole else ()
        verdicts = [verdict for _, verdict in sorted(ranked, key=lambda pair: pair[0])]
        findings = [it for it in verdicts if it.kind not in WARNING_KINDS]
        warnings = without_symptoms(findings, (it for it in verdicts if it.kind in WARNING_KINDS))
        verdicts = [*findings, *(it for it in warnings if it.kind not in self._ignore)]
        history = next((it for it in monitor.checks if isinstance(it, TrainingHistory)), None)
        held, steps = ([it.node for it in history.held()], history.steps) if history else ([], 0)
        builder = ReportBuilder(verdicts, monitor.latest_pass(), monitor.names, held)
        gaps = [*self._gaps, *(gap for check in monitor.checks for gap in check.gaps())]
        recorder = next((it for it in monitor.checks if isinstance(it, TimelineRecorder)), None)
        ruled_out = dict.fromkeys(check.looks_for for check in monitor.checks)
        if steps >= ENOUGH_STEPS:  # A missing gradient is one of the faults of training.
            ruled_out.pop(MissingGradient.looks_for, None)
            ruled_out[TRAINING_FAULT] = None
        return Diagnosis(
            *run,
            builder.findings,
            builder.passes,
            monitor.pass_count,
            tuple(dict.fromkeys([*gaps, *self._remarks, *_remarks(monitor, verdicts)])),
            error,
            recorder.timeline(filter(None, (it.backward for it in verdicts))) if recorder else None,
            tuple(it for it in ruled_out if it and not (error and it == "error")),
            bool(gaps),
            warnings=builder.warnings,
            step_count=steps,
            replicas=next(
                (it.replicas() for it in monitor.checks if isinstance(it, ReplicaRecorder)), None
            ),
        )

    def _raise_bad_step(self) -> None:
        monitor, make = self._monitor, self._bad_step
        assert monitor is not None and make is not None
        inputs = next(it for it in monitor.checks if isinstance(it, StepInputs)).tensors()
        error = make(inputs, _damage(monitor.reader))
        self.go_on()
        # A loop that clears its gradients after the step would add the next ones to these.
        for node in monitor.last_measures.gradient_norms if monitor.last_measures else ():
            if node.parameter and (parameter := node.parameter()) is not None:
                monitor.reader.discard_gradient(parameter)
        raise error

    def _stop(self, fault: str) -> None:
        self.note(
            f"The diagnosis stopped early on a fault of its own, {fault}. "
            "Your code ran on unchanged."
        )


def _damage(reader: TensorReader) -> str:
    """A batch norm updates its statistics in the forward pass, before a step can be stopped."""
    variances = (pair for model in reader.models() for pair in reader.running_variances(model))
    layers = [path for path, variance in variances if math.isnan(reader.norm(variance))]
    if not layers:
        return ""
    more = f" and {len(layers) - 1:,} more" if layers[1:] else ""
    return (
        f"The running statistics of the batch norm {layers[0]}{more} took in the NaN, and will "
        "give NaN in eval mode: reset them, or load them from a checkpoint."
    )


def _rank(check: Check, verdict: Verdict) -> float:
    """Sorts verdicts by when their cause happened."""
    if verdict.passes_before is not None:
        return verdict.passes_before + 0.5
    return (
        verdict.backward.number if verdict.backward and not check.is_about_whole_run else math.inf
    )


def _remarks(monitor: Monitor, verdicts: list[Verdict]) -> Iterator[str]:
    for check in monitor.checks:
        yield from check.notes()
    yield from filter(None, [monitor.why_full])
    for verdict in verdicts:
        if verdict.in_compiled_code:
            yield (
                f"The compiled region called at {user_line(verdict.stack)} hides its ops, so a "
                "verdict stops at that call. To see inside it, run the cell after "
                f"{monitor.reader.how_to_disable_compiler}."
            )
        if verdict.backward and verdict.backward.number > monitor.detailed_passes:
            yield (
                f"After pass {monitor.detailed_passes:,}, finite gradients were measured by norm "
                "only; detailed_passes raises the limit."
            )
