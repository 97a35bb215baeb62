"""Diagnoses one run: sets up the checks, and gathers their verdicts into a `Diagnosis`."""

import math
from collections.abc import Iterator
from typing import Literal

from sot_notebook.diagnosis.check import CheckFactory, Verdict
from sot_notebook.diagnosis.checks import CHECKS
from sot_notebook.diagnosis.events import TensorReader
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.diagnosis.report import ReportBuilder
from sot_notebook.support.faults import FaultGuard
from sot_notebook.trace.backward import DEFAULT_DETAILED_PASSES, Diagnosis
from sot_notebook.trace.log import PYTHON
from sot_notebook.trace.stacks import user_line


class Diagnoser:
    """One run, in bounded memory. After `detailed_passes`, gradients are measured by norm only."""

    def __init__(
        self,
        producer: Literal["engine", "paddle", "torch"],
        environment: str = PYTHON,
        detailed_passes: int = DEFAULT_DETAILED_PASSES,
    ) -> None:
        if detailed_passes < 0:
            raise ValueError(f"detailed_passes must be 0 or more, not {detailed_passes}")
        self.producer = producer
        self.checks: list[CheckFactory] = [*CHECKS]
        """It may be changed until a producer is attached."""
        self._environment = environment
        self._detailed_passes = detailed_passes
        self._notes: dict[str, None] = {}
        self._monitor: Monitor | None = None

    def monitor(self, reader: TensorReader) -> Monitor:
        """What the producer reports to, given its way of reading tensors."""
        self._monitor = Monitor(reader, self.checks, FaultGuard(self._stop), self._detailed_passes)
        return self._monitor

    def note(self, sentence: str) -> None:
        """Tell the user of something that is no verdict, such as what could not be observed."""
        self._notes[sentence] = None

    def finish(self, title: str = "", error: str | None = None) -> Diagnosis:
        run = self.producer, self._environment, title
        if (monitor := self._monitor) is None:
            return Diagnosis(*run, notes=tuple(self._notes), error=error)
        ranked = [
            (math.inf if check.is_about_whole_run or not it.backward else it.backward.number, it)
            for check in monitor.checks
            for it in check.verdicts()
        ]
        verdicts = [verdict for _, verdict in sorted(ranked, key=lambda pair: pair[0])]
        builder = ReportBuilder(verdicts, monitor.last_pass, monitor.names)
        notes = tuple(dict.fromkeys([*self._notes, *_remarks(monitor, verdicts)]))
        return Diagnosis(*run, builder.findings, builder.passes, monitor.pass_count, notes, error)

    def _stop(self, fault: str) -> None:
        self.note(
            f"The diagnosis stopped early on a fault of its own, {fault}. "
            "Your code ran on unchanged."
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
