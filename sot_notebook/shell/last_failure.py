"""Keeps the diagnosis of the last backward failure, for a bare `%backward_debug`."""

import sys
from typing import Any

from sot_notebook.observing.observation import post_mortem
from sot_notebook.support.errors import describe_error
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.frames import traceback_frames
from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.producer import ProducerName

_PASSES = ("backward", "grad")


class LastFailure:
    """Reads a real framework's failure as its cell ends: the next error takes the traceback away.

    To keep the exception instead would keep its frames' tensors, and their memory on a GPU.
    """

    def __init__(self) -> None:
        self._diagnosis: Diagnosis | None = None
        self._read: tuple[int, str] | None = None

    def cell_ended(self, result: Any = None) -> None:
        """Read the error that the cell ended with, if it came from a backward pass.

        Takes IPython's `post_run_cell` event. A fault here comes up again in `explain`.
        """
        with FaultGuard(str):
            self._note(getattr(sys, "last_value", None))

    def explain(self, on: ProducerName | None) -> Diagnosis | None:
        error = getattr(sys, "last_value", None)
        self._note(error)
        kept = self._diagnosis
        return kept if kept and on in (None, kept.producer) else post_mortem(error, on)

    def _note(self, error: object) -> None:
        if not isinstance(error, Exception) or self._read == (id(error), describe_error(error)):
            return
        if any(frame.f_code.co_name.endswith(_PASSES) for frame in traceback_frames(error)):
            diagnosis = post_mortem(error, None)
            if diagnosis is not None:
                # The engine keeps its own last failure, even one that the program has caught.
                self._diagnosis = None if diagnosis.producer == "engine" else diagnosis
        self._read = id(error), describe_error(error)
