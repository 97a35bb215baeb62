"""One run, from its first event to its `Diagnosis`."""

from collections.abc import Iterator
from typing import Literal

from sot_notebook.diagnosis import findings
from sot_notebook.diagnosis.events import Framework
from sot_notebook.diagnosis.history import MOST_FAILURES, History
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.diagnosis.records import Recorder
from sot_notebook.trace.backward import DEFAULT_DETAILED_PASSES, Diagnosis, Finding
from sot_notebook.trace.log import PYTHON


class Diagnoser:
    """Collects what a producer reports, in bounded memory, and gives the verdicts at the end.

    Gradients are measured in full for the first `detailed_passes` passes, and by norm after that.
    """

    def __init__(
        self,
        producer: Literal["engine", "paddle", "torch"],
        environment: str = PYTHON,
        detailed_passes: int = DEFAULT_DETAILED_PASSES,
    ) -> None:
        if detailed_passes < 0:
            raise ValueError(f"detailed_passes must be 0 or more, not {detailed_passes}")
        self.producer = producer
        self.environment = environment
        self._history = History(detailed_passes)
        self._notes: dict[str, None] = {}

    def monitor(self, framework: Framework) -> Monitor:
        """What the producer reports to, given its way of reading tensors."""
        return Monitor(framework, self._history)

    def note(self, sentence: str) -> None:
        """Tell the user of something that could not be observed."""
        self._notes[sentence] = None

    def finish(self, title: str = "", error: str | None = None) -> Diagnosis:
        history, recorder = self._history, Recorder()
        found = list(self._findings(recorder))
        kept = {record.number: record for record, _ in found}
        latest = max(kept, default=0)
        if history.last is not None:
            kept[history.last.number] = history.last
        return Diagnosis(
            producer=self.producer,
            environment=self.environment,
            title=title,
            findings=tuple(finding for _, finding in found),
            passes=tuple(recorder.describe(kept[number]) for number in sorted(kept)),
            pass_count=history.count,
            notes=(*self._notes, *self._remarks(latest)),
            error=error,
        )

    def _findings(self, recorder: Recorder) -> Iterator[tuple[PassRecord, Finding]]:
        """In the order of their passes. A missing gradient causes neither of the others."""
        history = self._history
        found = [
            (record, findings.raised(record, record.failure, recorder))
            for record in history.failures.values()
            if record.failure is not None
        ]
        if spoiled := history.nonfinite or history.hopeless():
            found += ((spoiled, finding) for finding in findings.nonfinite(spoiled, recorder))
        yield from sorted(found, key=lambda item: item[0].number)
        for cut, trail, record in history.starved():
            yield record, findings.starved(record, cut, trail)

    def _remarks(self, latest_finding: int) -> Iterator[str]:
        history = self._history
        if history.later_nonfinite:
            yield (
                f"{_passes(history.later_nonfinite)} after the first bad one had non-finite "
                "gradients too."
            )
        if history.skipped:
            steps = "1 step" if history.skipped == 1 else f"{history.skipped:,} steps"
            culprits = history.first_skipped.culprits() if history.first_skipped else []
            source = f", made at {findings.place(culprits[0].stack)}" if culprits else ""
            yield f"The loss scaler skipped {steps} because of non-finite gradients{source}."
        if history.failures_dropped:
            yield (
                f"{_passes(history.failures_dropped)} failed in other places than the "
                f"{MOST_FAILURES} shown."
            )
        if latest_finding > history.detailed_passes:
            yield (
                f"After pass {history.detailed_passes:,}, finite gradients were measured by norm "
                "only; detailed_passes raises the limit."
            )
        for fault in history.faults:
            yield (
                f"The diagnosis stopped early on a fault of its own, {fault!r}. "
                "Your code ran on unchanged."
            )


def _passes(count: int) -> str:
    return "1 pass" if count == 1 else f"{count:,} passes"
