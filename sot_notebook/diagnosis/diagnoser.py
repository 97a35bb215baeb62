"""Diagnoses one run: sets up the checks, and gathers their verdicts into a `Diagnosis`."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Literal

from sot_notebook.diagnosis.causes import without_symptoms
from sot_notebook.diagnosis.check import Check, CheckFactory, Verdict
from sot_notebook.diagnosis.checks import CHECKS, TRAINING_CHECKS
from sot_notebook.diagnosis.checks.missing_gradient import MissingGradient
from sot_notebook.diagnosis.events import TensorReader
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.diagnosis.report import ReportBuilder
from sot_notebook.diagnosis.timeline import TimelineRecorder
from sot_notebook.diagnosis.training.check import sharing_history
from sot_notebook.diagnosis.training.history import TrainingHistory
from sot_notebook.diagnosis.training.records import ENOUGH_STEPS
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.words import listed
from sot_notebook.trace.backward import (
    DEFAULT_DETAILED_PASSES,
    TRAINING_FAULT,
    WARNING_KINDS,
    Diagnosis,
)
from sot_notebook.trace.log import PYTHON
from sot_notebook.trace.stacks import user_line


class Diagnoser:
    """One run, in bounded memory. After `detailed_passes`, gradients are measured by norm only."""

    def __init__(
        self,
        producer: Literal["engine", "paddle", "torch"],
        environment: str = PYTHON,
        detailed_passes: int = DEFAULT_DETAILED_PASSES,
        ignore: Collection[str] = (),
    ) -> None:
        if detailed_passes < 0:
            raise ValueError(f"detailed_passes must be 0 or more, not {detailed_passes}")
        self.producer = producer
        self.checks: list[CheckFactory] = [
            *CHECKS,
            *sharing_history([*TRAINING_CHECKS, TimelineRecorder], detailed_passes),
        ]
        """It may be changed until a producer is attached."""
        self.raised: Callable[[Exception], object] = lambda _: None
        """Takes the exception that has stopped the user's code. The producer sets this."""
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
        return self._monitor

    def note(self, sentence: str) -> None:
        """Tell the user what could not be observed. The headline then rules nothing out."""
        self._gaps[sentence] = None

    def remark(self, sentence: str) -> None:
        """Tell the user of something that the framework did, and that is no verdict."""
        self._remarks[sentence] = None

    def finish(self, title: str = "", error: str | None = None) -> Diagnosis:
        run = self.producer, self._environment, title
        if (monitor := self._monitor) is None:
            return Diagnosis(*run, notes=tuple(self._gaps), error=error, has_gaps=bool(self._gaps))
        ranked = [(_rank(check, it), it) for check in monitor.checks for it in check.verdicts()]
        verdicts = [verdict for _, verdict in sorted(ranked, key=lambda pair: pair[0])]
        findings = [it for it in verdicts if it.kind not in WARNING_KINDS]
        warnings = without_symptoms(findings, (it for it in verdicts if it.kind in WARNING_KINDS))
        verdicts = [*findings, *(it for it in warnings if it.kind not in self._ignore)]
        history = next((it for it in monitor.checks if isinstance(it, TrainingHistory)), None)
        held, steps = ([it.node for it in history.held()], history.steps) if history else ([], 0)
        builder = ReportBuilder(verdicts, monitor.last_pass, monitor.names, held)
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
        )

    def _stop(self, fault: str) -> None:
        self.note(
            f"The diagnosis stopped early on a fault of its own, {fault}. "
            "Your code ran on unchanged."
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
