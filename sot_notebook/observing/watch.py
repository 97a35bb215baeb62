"""Observes many cells as one run, on whichever frameworks they come to use."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from sot_notebook.observing.choice import Choice
from sot_notebook.observing.interrupts import interrupt_held
from sot_notebook.observing.observation import Diagnosing, Observation
from sot_notebook.observing.sources import forget_edited_files
from sot_notebook.producers.table import PRODUCERS
from sot_notebook.results import BadStep, saw_any
from sot_notebook.trace.backward import Diagnosis, Finding
from sot_notebook.trace.log import PYTHON
from sot_notebook.trace.producer import ProducerName

_TITLE = "watch"


class Watch:
    """Observes every cell from `--watch` on as one run.

    One observation for each framework, which attaches when that is imported.
    """

    def __init__(self, on: ProducerName | None, diagnosing: Diagnosing) -> None:
        names = [on] if on else PRODUCERS
        self._observations = [Observation(Choice(it), _TITLE, None, diagnosing) for it in names]
        """The one that was used last comes first."""
        self._event_counts = dict.fromkeys(self._observations, 0)
        self._shown: set[object] = set()
        self._has_ended = False
        with ExitStack() as opened:
            for observation in self._observations:
                observation.open()
                opened.callback(observation.close, None)
            self.close = opened.pop_all().close

    def cell_started(self) -> None:
        self._has_ended = False

    def code_ended(self, error: BaseException | None) -> None:
        """Tell the diagnosers that a cell has ended, before anything edits its traceback."""
        with interrupt_held():
            for observation in () if self._has_ended else self._observations:
                if observation.diagnoser is not None:
                    observation.diagnoser.code_ended(error)
            self._has_ended = True

    def news(self, title: str, error: BaseException | None) -> list[Diagnosis]:
        """After a cell, the verdicts that were not shown yet, in one report for each framework."""
        self.code_ended(error)
        with interrupt_held():
            shown = set(self._shown)
            runs = [run for it in [*self._observations] for run in self._news(it, title, error)]
            if isinstance(error, BadStep):
                runs = [replace(error.report._run, title=title)]
                shown -= {_key(it) for it in runs[0].findings if it.kind == "nonfinite"}
                self._shown |= {*runs[0].notes}
            return [_without(shown, run) for run in runs]

    def report(self) -> Diagnosis:
        """The whole run so far, on the framework that was last seen to train."""
        forget_edited_files()
        runs = [it.so_far(_TITLE, None) for it in self._observations if it.diagnoser is not None]
        return next(filter(saw_any, runs), (runs or [Diagnosis("engine", PYTHON, _TITLE)])[0])

    def _news(
        self, observation: Observation, title: str, error: BaseException | None
    ) -> Iterator[Diagnosis]:
        diagnoser = observation.diagnoser
        if diagnoser is None:
            return
        failure = {observation} if diagnoser.has_failed else set()
        if diagnoser.event_count == self._event_counts[observation] and failure <= self._shown:
            return
        self._event_counts[observation] = diagnoser.event_count
        self._observations.sort(key=lambda other: other is not observation)
        forget_edited_files()
        run = observation.so_far(title, error, whole=False)
        diagnoser.go_on()
        news = {*map(_key, (*run.findings, *run.warnings)), *failure}
        if not news <= self._shown:
            self._shown |= {*news, *run.notes}
            yield run


def _key(verdict: Finding) -> object:
    return verdict.kind, verdict.stack, verdict.samples


def _without(shown: set[object], run: Diagnosis) -> Diagnosis:
    """Leave out the verdicts and notes of earlier cells, whose code may have been mended."""
    findings = tuple(it for it in run.findings if _key(it) not in shown)
    warnings = tuple(it for it in run.warnings if _key(it) not in shown)
    notes = tuple(it for it in run.notes if it not in shown)
    if len(findings + warnings) == len(run.findings + run.warnings):
        return replace(run, notes=notes)
    note = "Earlier verdicts are not repeated here. %backward_debug shows all."
    # What is left out was found, so nothing may be said to be ruled out.
    return replace(run, findings=findings, warnings=warnings, notes=(*notes, note), looked_for=())
