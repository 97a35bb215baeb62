"""Runs a script as `python` would, and saves what was seen however the script ends."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from sot_notebook.observing.choice import choose
from sot_notebook.observing.fingerprinting import Fingerprinting
from sot_notebook.observing.observation import Diagnosing, Observation, Translating
from sot_notebook.results import Fingerprint
from sot_notebook.support.imports import after_import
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


def run_script(
    path: Path,
    arguments: Sequence[str],
    on: str | None,
    translating: Translating,
    rank: Rank | None,
    keep: Callable[[Script], None],
    keep_fingerprint: Callable[[Fingerprint], None] | None = None,
) -> None:
    """Make the script this process's `__main__` and run it. `keep` is called once, at the end."""
    filename = os.path.abspath(path)
    code = compile(path.read_bytes(), filename, "exec", dont_inherit=True)
    main = _become_main(filename)
    sys.argv[:] = [str(path), *arguments]
    title = path.name if rank is None else f"{path.name}, rank {rank.number}"
    observation = Observation(choose(on, [code], {}), title, translating, Diagnosing())
    fingerprinting = observation.fingerprinting = (
        Fingerprinting(title, on) if keep_fingerprint else None
    )
    started, process = time.time(), os.getpid()

    def finish(error: BaseException | None, terminated: bool) -> None:
        # A forked worker inherits this stack and the signal handler.
        if os.getpid() != process:
            return
        ended = time.time()
        observation.close(error)
        runs = observation.trace._run, observation.report._run
        script = Script(*runs, started, ended, terminated=terminated)
        keep(script if rank is None else replace(script, rank=rank.number, ranks=rank.of))
        if keep_fingerprint and fingerprinting:
            keep_fingerprint(fingerprinting.result)

    observation.open()
    with _Ending(finish):
        exec(code, vars(main))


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
        ours_to_set = signal.getsignal(signal.SIGTERM) in (signal.SIG_DFL, self._terminate)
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
