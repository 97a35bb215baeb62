"""Runs a script as `python` would, and saves what was seen however the script ends."""

import itertools
import os
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from sot_notebook.observing.choice import choose
from sot_notebook.observing.fingerprinting import Fingerprinting
from sot_notebook.observing.observation import Diagnosing, Observation, Translating
from sot_notebook.observing.tracebacks import hide_own_frames
from sot_notebook.observing.workers import wrapping_workers
from sot_notebook.results import Fingerprint
from sot_notebook.support.imports import after_import
from sot_notebook.support.patches import Function
from sot_notebook.support.words import counted
from sot_notebook.trace.script import Script

# The variables that torchrun and paddle.distributed.launch set.
_LAUNCHERS = (("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"))


@dataclass(frozen=True, slots=True)
class Rank:
    number: int
    of: int


def launcher_rank() -> Rank | None:
    for names in _LAUNCHERS:
        values = [os.environ.get(name, "") for name in names]
        if all(value.isdecimal() for value in values):
            return Rank(*map(int, values))
    return None


def output_path(output: str | None, script: Path, rank: Rank | None, kind: str = "sot") -> Path:
    """Where this process saves. Under a launcher, each rank has a file of its own."""
    if rank is None:
        default = f"{script.stem}.{kind}.json"
        path = Path(output or default).expanduser()
        return path / default if path.is_dir() or (output or "").endswith(os.sep) else path
    path = Path(output or f"{script.stem}.sot").expanduser()
    name = f"rank{rank.number}.json"
    return path.with_suffix(f".{name}") if path.suffix == ".json" else path / name


class Savers(NamedTuple):
    """The functions that save one process's results. Each is called once, at its end."""

    script: Callable[[Script], None]
    fingerprint: Callable[[Fingerprint], None] | None
    folder: Path
    """Where they save."""


def run_script(
    path: Path,
    arguments: Sequence[str],
    on: str | None,
    translating: Translating,
    diagnosing: Diagnosing,
    rank: Rank | None,
    savers: Savers,
    savers_of_worker: Callable[[int, Rank], Savers],
) -> None:
    """Make the script this process's `__main__` and run it.

    `savers_of_worker` takes which call of `spawn` started a worker, from 1, and its rank.
    """
    filename = os.path.abspath(path)
    code = compile(path.read_bytes(), filename, "exec", dont_inherit=True)
    main = _become_main(filename)
    sys.argv[:] = [str(path), *arguments]
    notes, spawns, process = list[str](), itertools.count(1), os.getpid()

    def wrap(function: Function, count: int) -> Function:
        if os.getpid() != process:  # A forked worker has inherited the patch.
            return function
        spawn = next(spawns)
        each = [savers_of_worker(spawn, Rank(number, count)) for number in range(count)]
        if each:
            folder = os.path.relpath(each[0].folder)
            notes.append(
                f"This process started {counted(count, 'worker')}, whose passes are not in this "
                f"report. For theirs, run: python -m sot_notebook show {shlex.quote(folder)}"
            )
        return partial(_work, function, path.name, translating, diagnosing, each)

    ending = _observe(on, [code], path.name, translating, diagnosing, rank, savers, notes)
    with ending, wrapping_workers(wrap, notes.append):
        exec(code, vars(main))


def _work(
    function: Function,
    name: str,
    translating: Translating,
    diagnosing: Diagnosing,
    savers: Sequence[Savers],
    number: int,
    *args: object,
) -> None:
    """What a worker of `torch.multiprocessing.spawn` runs in place of the user's `function`."""
    rank = Rank(number, len(savers))
    try:
        with _observe("torch", [], name, translating, diagnosing, rank, savers[number], []):
            _as_module(function, number, *args)
    except BaseException as error:
        hide_own_frames(error)
        raise


def _as_module(function: Function, *args: object) -> None:
    function(*args)


# A stack ends at a module. The frames outside a worker's function are no part of the program.
_as_module.__code__ = _as_module.__code__.replace(co_name="<module>")


def _observe(
    on: str | None,
    codes: Sequence[CodeType],
    name: str,
    translating: Translating,
    diagnosing: Diagnosing,
    rank: Rank | None,
    savers: Savers,
    notes: Sequence[str],
) -> "_Ending":
    """Start to observe this process. `notes` may grow until the end."""
    title = name if rank is None else f"{name}, rank {rank.number}"
    diagnosing = replace(diagnosing, is_rank=rank is not None and rank.of > 1)
    observation = Observation(choose(on, codes, {}), title, translating, diagnosing)
    fingerprinting = observation.fingerprinting = (
        Fingerprinting(title, on) if savers.fingerprint else None
    )
    started, process = time.time(), os.getpid()

    def finish(error: BaseException | None, terminated: bool) -> None:
        # A forked worker inherits this stack and the signal handler.
        if os.getpid() != process:
            return
        ended = time.time()
        observation.close(error)
        diagnosis = observation.report._run
        if notes:
            diagnosis = replace(diagnosis, notes=(*diagnosis.notes, *notes), has_gaps=True)
        script = Script(observation.trace._run, diagnosis, started, ended, terminated=terminated)
        savers.script(script if rank is None else replace(script, rank=rank.number, ranks=rank.of))
        if savers.fingerprint and fingerprinting:
            savers.fingerprint(fingerprinting.result)

    observation.open()
    return _Ending(finish)


class _Ending:
    """Calls `finish` once: when the block ends, or at SIGTERM before the process dies of it.

    A launcher sends SIGTERM to the other ranks when one fails, often while they are saving.
    """

    def __init__(self, finish: Callable[[BaseException | None, bool], None]) -> None:
        self._finish = finish
        self._finishing = self._signalled = False
        # Paddle replaces the handler from C++ as it loads.
        self._paddle = after_import("paddle", self._listen)

    def __enter__(self) -> None:
        self._listen()
        self._paddle.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._finishing = True
        try:
            self._paddle.__exit__(None, None, None)
            self._finish(error, self._signalled)
        finally:
            if signal.getsignal(signal.SIGTERM) == self._terminate:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                if self._signalled:
                    signal.raise_signal(signal.SIGTERM)

    def _listen(self) -> None:
        handler = signal.getsignal(signal.SIGTERM)
        # A forked worker finds its parent's.
        ours_to_set = handler == signal.SIG_DFL or type(getattr(handler, "__self__", 0)) is _Ending
        if ours_to_set and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._terminate)

    def _terminate(self, number: int, frame: object) -> None:
        self._signalled = True
        if not self._finishing:
            self.__exit__(None, SystemExit("SIGTERM"), None)


def _become_main(filename: str) -> ModuleType:
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", filename)
    vars(main).update(__file__=filename, __loader__=loader, __builtins__=sys.modules["builtins"])
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(filename))
    return main
