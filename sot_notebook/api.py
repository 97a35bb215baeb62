"""The public functions: the magics' work from plain Python, comparing runs, and loading files."""

import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from sot_notebook.jobs import RANK_FILES, load_job
from sot_notebook.observing.choice import choose
from sot_notebook.observing.fingerprinting import Fingerprinting
from sot_notebook.observing.observation import Diagnosing, Observation, Translating
from sot_notebook.results import Comparison, Fingerprint, Measurements, Report, ScriptRun, Trace
from sot_notebook.trace import files, foreign
from sot_notebook.trace.backward import DEFAULT_DETAILED_PASSES, Diagnosis
from sot_notebook.trace.comparison import ComparisonRecord
from sot_notebook.trace.fingerprint import DEFAULT_STEPS, FingerprintRecord
from sot_notebook.trace.log import DEFAULT_MAX_STEPS
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.producer import ProducerName
from sot_notebook.trace.script import Script
from sot_notebook.trace.stacks import locate_line
from sot_notebook.trace.translation import Translation

_Result = TypeVar("_Result")
_HANDLES = {
    Translation: Trace,
    Diagnosis: Report,
    Numerics: Measurements,
    Script: ScriptRun,
    FingerprintRecord: Fingerprint,
    ComparisonRecord: Comparison,
}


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
    return _ObservedBlock(observation.trace, observation)


def backward_debug(
    *,
    on: ProducerName | None = None,
    detailed_passes: int = DEFAULT_DETAILED_PASSES,
    ignore: str | Iterable[str] = (),
    stop: bool = False,
) -> AbstractContextManager[Report]:
    """Diagnose each backward pass in a `with` block.

    The report is ready when the block ends, also when it raises.

    Args:
        on: "engine", "paddle" or "torch". By default, the framework that the calling code uses.
        detailed_passes: For how many healthy passes to observe every op. Later passes cost
            little, and one that goes bad gets the same verdict.
        ignore: Kinds of warning to leave out, such as `["mode"]`.
        stop: Raise `BadStep` at the first NaN or infinity, before an optimizer can apply it.
    """
    kinds = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    diagnosing = Diagnosing(detailed_passes, stop=stop, ignore=kinds)
    observation = _observe(sys._getframe(1), on, None, diagnosing)
    return _ObservedBlock(observation.report, observation)


def fingerprint(
    *, on: ProducerName | None = None, steps: int | Iterable[int] = DEFAULT_STEPS
) -> AbstractContextManager[Fingerprint]:
    """Summarise each result, gradient and update in a `with` block, for `compare`.

    The fingerprint is ready when the block ends, also when it raises.

    Args:
        on: "engine", "paddle" or "torch". By default, all that are imported.
        steps: How many of the first steps to keep in full, or their numbers, from 1. A step is a
            backward pass, with the forward pass before it and the update after it. Of any other
            step, only the loss and the totals of the gradients and of the weights are kept.
    """
    return Fingerprinting(_title(sys._getframe(1)), on, steps)


def compare(
    first: Fingerprint | str | os.PathLike[str],
    second: Fingerprint | str | os.PathLike[str],
    *,
    exact: bool = False,
) -> Comparison:
    """Find the first place where two runs part by more than rounding explains, and show it.

    Args:
        first: A fingerprint, or the path of a saved one, of one of Paddle's md5 logs, or of a
            tensor checker's folder.
        second: Another of the same kind.
        exact: Find the first bit that differs.
    """
    from sot_notebook.comparison.comparing import compare_records

    variables = sys._getframe(1).f_globals
    names = _name(first, variables) or "before", _name(second, variables) or "after"
    names = names if names[0] != names[1] else ("before", "after")
    comparison = Comparison(compare_records((_record(first), _record(second)), names, exact))
    comparison._show()
    return comparison


def _record(run: Fingerprint | str | os.PathLike[str]) -> FingerprintRecord:
    if isinstance(run, Fingerprint):
        return run._run
    if not isinstance(run, str | os.PathLike):
        raise TypeError(f"compare takes two fingerprints or paths, not a {type(run).__name__}")
    if not isinstance(loaded := load(run), Fingerprint):
        raise ValueError(
            f"Cannot compare {os.fspath(run)}: it holds a {type(loaded).__name__}, not a "
            "fingerprint. fingerprint() and `run --fingerprint FILE` take one."
        )
    return loaded._run


def _name(run: object, variables: dict[str, Any]) -> str:
    """What the user calls a run: its path, or a global variable that holds it."""
    if isinstance(run, str | os.PathLike):
        return os.path.join(*Path(run).parts[-2:]) if Path(run).parts else ""
    return next((name for name, it in variables.items() if it is run and name[0] != "_"), "")


def load(
    path: str | os.PathLike[str],
    *,
    max_bytes: int = files.MAX_BYTES,
    max_depth: int = files.MAX_DEPTH,
) -> Any:
    """Open a saved result, or the folder that a distributed job wrote. Nothing in it is executed.

    Gives what was saved: a `Trace`, a `Report`, `Measurements`, a `Fingerprint`, a `Comparison`, a
    script's `ScriptRun`, or for a folder a `Job`. One of Paddle's md5 logs, or a tensor checker's
    folder, gives a `Fingerprint`. A cut, foreign, newer or oversized file raises
    `ValueError`.
    """
    limits = {"max_bytes": max_bytes, "max_depth": max_depth}
    if (log := _read_log(place := Path(path).expanduser(), max_bytes)) is not None:
        return Fingerprint(log)
    if place.is_dir():
        return load_job(place, **limits)
    saved = files.load(path, **limits)
    return _HANDLES[type(saved)](saved)


def _read_log(path: Path, max_bytes: int) -> FingerprintRecord | None:
    """One of Paddle's own logs. None if `path` is something else."""
    is_checker = path.is_dir() and any(path.glob("*worker_*")) and not any(path.glob(RANK_FILES))
    if not (is_checker or (path.is_file() and foreign.is_md5_log(path))):
        return None
    from sot_notebook.comparison import logs

    return (logs.read_checker_folder if is_checker else logs.read_md5_log)(path, max_bytes)


def _title(caller: FrameType) -> str:
    return locate_line(caller.f_code.co_filename, caller.f_lineno).label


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
    return Observation(choice, _title(caller), translating, diagnosing)


class _ObservedBlock(AbstractContextManager[_Result]):
    def __init__(self, result: _Result, observation: Observation) -> None:
        self._result = result
        self._observation = observation

    def __enter__(self) -> _Result:
        self._observation.open()
        return self._result

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._observation.close(error)
