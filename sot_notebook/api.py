"""`record`, `backward_debug` and `load`: the magics' work, from plain Python."""

import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from sot_notebook.jobs import load_job
from sot_notebook.observing.choice import choose
from sot_notebook.observing.observation import Diagnosing, Observation, Translating
from sot_notebook.producers.table import ProducerName
from sot_notebook.results import Measurements, Report, ScriptRun, Trace
from sot_notebook.trace import files
from sot_notebook.trace.backward import DEFAULT_DETAILED_PASSES, Diagnosis
from sot_notebook.trace.log import DEFAULT_MAX_STEPS
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.script import Script
from sot_notebook.trace.stacks import locate_line
from sot_notebook.trace.translation import Translation

_Result = TypeVar("_Result")
_HANDLES = {Translation: Trace, Diagnosis: Report, Numerics: Measurements, Script: ScriptRun}


def record(
    *,
    on: ProducerName | None = None,
    fresh: bool = False,
    strict: bool = False,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> AbstractContextManager[Trace]:
    """Record the `to_static` or `torch.compile` calls in a `with` block.

    The trace is ready when the block ends, also when it raises.

    Args:
        on: "engine", "paddle" or "torch". By default, the framework that the calling code uses.
        fresh: Forget cached translations first.
        strict: Raise at a break or a fallback.
        max_steps: How many steps to keep.
    """
    observation = _observe(sys._getframe(1), on, Translating(fresh, strict, max_steps), None)
    return _Giving(observation.trace, observation)


def backward_debug(
    *, on: ProducerName | None = None, detailed_passes: int = DEFAULT_DETAILED_PASSES
) -> AbstractContextManager[Report]:
    """Diagnose each backward pass in a `with` block.

    The report is ready when the block ends, also when it raises.

    Args:
        on: "engine", "paddle" or "torch". By default, the framework that the calling code uses.
        detailed_passes: For how many passes to keep full gradient statistics. Later ones are
            checked just as closely, and keep the norm only.
    """
    observation = _observe(sys._getframe(1), on, None, Diagnosing(detailed_passes))
    return _Giving(observation.report, observation)


def load(
    path: str | os.PathLike[str],
    *,
    max_bytes: int = files.MAX_BYTES,
    max_depth: int = files.MAX_DEPTH,
) -> Any:
    """Open a saved result, or the folder that a distributed job wrote. Nothing in it is executed.

    Gives what was saved: a `Trace`, a `Report`, `Measurements`, a script's `ScriptRun`, or for a
    folder a `Job`. A cut, foreign, newer or oversized file raises `ValueError`.
    """
    limits = {"max_bytes": max_bytes, "max_depth": max_depth}
    if (folder := Path(path).expanduser()).is_dir():
        return load_job(folder, **limits)
    saved = files.load(path, **limits)
    return _HANDLES[type(saved)](saved)


def _observe(
    caller: FrameType,
    on: str | None,
    translating: Translating | None,
    diagnosing: Diagnosing | None,
) -> Observation:
    # Reading a function's f_locals keeps its current values alive, so that is the last resort.
    choice = choose(
        on,
        [caller.f_code],
        caller.f_globals,
        lambda: [*caller.f_locals.values(), *caller.f_globals.values()],
    )
    title = locate_line(caller.f_code.co_filename, caller.f_lineno).label
    return Observation(choice, title, translating, diagnosing)


class _Giving(AbstractContextManager[_Result]):
    def __init__(self, result: _Result, observation: Observation) -> None:
        self._result = result
        self._observation = observation

    def __enter__(self) -> _Result:
        self._observation.open()
        return self._result

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._observation.close(error)
