"""Observes many cells as one run, on whichever frameworks they come to use."""

from collections.abc import Iterator
from contextlib import ExitStack

from sot_notebook.observing.choice import Choice
from sot_notebook.observing.interrupts import interrupt_held
from sot_notebook.observing.observation import Diagnosing, Observation
from sot_notebook.observing.sources import forget_edited_files
from sot_notebook.producers.table import PRODUCERS
from sot_notebook.results import saw_any
from sot_notebook.trace.backward import Diagnosis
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
        """After a cell, a report from each framework that has a verdict which was not shown."""
        self.code_ended(error)
        with interrupt_held():
            return [run for it in [*self._observations] for run in self._news(it, title, error)]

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
        news = {(it.kind, it.stack, it.samples) for it in (*run.findings, *run.warnings)} | failure
        if not news <= self._shown:
            self._shown |= news
            yield run
