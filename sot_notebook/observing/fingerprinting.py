"""Takes a fingerprint for the length of a block, of every framework that is or gets imported."""

import operator
import sys
from collections.abc import Container, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sot_notebook.observing.choice import named, paddle_is_engine
from sot_notebook.observing.interrupts import interrupt_held
from sot_notebook.observing.sources import forget_edited_files
from sot_notebook.producers.table import PRODUCERS
from sot_notebook.results import Fingerprint
from sot_notebook.support.errors import describe_error
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.imports import after_import
from sot_notebook.trace.fingerprint import DEFAULT_STEPS, FingerprintRecord
from sot_notebook.trace.log import PYTHON
from sot_notebook.trace.producer import ProducerName

if TYPE_CHECKING:
    from sot_notebook.comparison.recording import Recording


class Fingerprinting:
    """A `with` block whose end fills `result`. It may enclose a diagnosis."""

    def __init__(
        self, title: str, on: str | None = None, steps: int | Iterable[int] = DEFAULT_STEPS
    ) -> None:
        self.result = Fingerprint()
        self._title = title
        self._producers = [named(on)] if on else [*PRODUCERS]
        self._steps = _step_numbers(steps)
        self._attachments = ExitStack()
        self._recording: Recording | None = None
        self._is_open = False

    def __enter__(self) -> Fingerprint:
        try:
            with interrupt_held():
                self._open()
        except BaseException:
            self._is_open = False
            self._attachments.close()
            raise
        return self.result

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with interrupt_held():
            if not self._is_open:
                return
            self._is_open = False
            try:
                self._attachments.close()
            finally:
                self._finish(error)

    def _open(self) -> None:
        forget_edited_files()
        for name in self._producers:
            if PRODUCERS[name].module in sys.modules:
                self._attach(name)
            else:
                waiting = after_import(PRODUCERS[name].module, partial(self._attach, name))
                self._attachments.enter_context(waiting)
        self._is_open = True

    def _attach(self, name: ProducerName) -> None:
        # Not earlier: these load NumPy, which reads OMP_NUM_THREADS and the like as it does.
        from sot_notebook.comparison.listening import Listener
        from sot_notebook.comparison.recording import Recording

        if name != "paddle" or not paddle_is_engine():
            self._recording = self._recording or Recording(self._steps)
            listener = Listener(self._recording, name)
            self._attachments.enter_context(PRODUCERS[name].training(listener))

    def _finish(self, error: BaseException | None) -> None:
        has_ended_well = error is None or (isinstance(error, SystemExit) and not error.code)
        ended_with = None if error is None or has_ended_well else describe_error(error)
        run = FingerprintRecord(self._producers[0], PYTHON, self._title, error=ended_with)
        faults: list[str] = []
        with FaultGuard(faults.append):
            if (recording := self._recording) is not None:
                name = recording.busiest(run.producer)
                is_loaded = PRODUCERS[name].module in sys.modules
                environment = PRODUCERS[name].environment if is_loaded else PYTHON
                run = recording.finish(replace(run, producer=name, environment=environment))
        lost = tuple(f"This fingerprint was lost: making it raised {fault}." for fault in faults)
        self.result._fill(replace(run, notes=lost, has_gaps=True) if lost else run)


def _step_numbers(steps: int | Iterable[int]) -> Container[int]:
    if not isinstance(steps, Iterable):
        if (count := operator.index(steps)) < 0:
            raise ValueError(f"steps must be 0 or more, not {steps}")
        return range(1, count + 1)
    numbers = steps if isinstance(steps, range) else frozenset(map(operator.index, steps))
    edges = [*numbers[:1], *numbers[-1:]] if isinstance(numbers, range) else numbers
    if any(number < 1 for number in edges):
        raise ValueError(f"steps are numbered from 1, and {min(edges)} is among them")
    return numbers
