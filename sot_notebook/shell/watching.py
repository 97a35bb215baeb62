"""`%backward_debug --watch`: ties a watch to a shell's cells, and shows each new verdict once."""

import argparse
from typing import Any
from weakref import WeakKeyDictionary

from IPython.core.error import UsageError

from sot_notebook.observing.choice import named
from sot_notebook.observing.tracebacks import hide_own_frames
from sot_notebook.observing.watch import Watch
from sot_notebook.results import BadStep, Report
from sot_notebook.shell.requests import Request
from sot_notebook.shell.runs import diagnosing_of, present

_watches: "WeakKeyDictionary[Any, CellWatch]" = WeakKeyDictionary()
"""By shell. They are kept here, and not with the magics, so as to outlast `%reload_ext`."""


def watch_of(shell: Any) -> "CellWatch | None":
    return _watches.get(shell)


def showing_error(shell: Any, error: BaseException) -> None:
    """Let a watch read an error that is about to be shown, and take our frames out of it."""
    if (watch := watch_of(shell)) is not None:
        watch.watch.code_ended(error)
        hide_own_frames(error)
        if isinstance(error, BadStep) and watch.shows_report:
            error._leave_verdict_to_report()


def handle_watch_options(shell: Any, request: Request) -> bool:
    """Start, end or report a watch. Return False if the request is about something else."""
    options, watch = request.magics.get("backward_debug"), watch_of(shell)
    if options is None:
        return False
    if request.is_post_mortem and not options.watch:
        _refuse_options_that_need_code(options)
    if not (options.watch or options.no_watch):
        if watch is not None and request.is_post_mortem:
            present(shell, Report(watch.watch.report()), options)
        return watch is not None and request.is_post_mortem
    if not request.is_post_mortem or (options.watch and options.no_watch):
        raise UsageError(
            "Put %backward_debug --watch or --no-watch on a line of its own, with no code."
        )
    if options.fingerprint:
        raise UsageError("--fingerprint takes one cell, and cannot be given with --watch.")
    try:
        on = named(options.on) if options.on else None
    except ValueError as error:
        raise UsageError(f"--on: {error}.") from None
    if watch is not None:
        if options.no_watch and options.output:
            shell.user_ns[options.output] = Report(watch.watch.report())
        watch.end()
    if options.watch:
        _watches[shell] = CellWatch(shell, Watch(on, diagnosing_of(options)), options)
    return True


def _refuse_options_that_need_code(options: argparse.Namespace) -> None:
    if options.fingerprint:
        raise UsageError("--fingerprint needs code to run. Put it under %%backward_debug.")
    if options.stop or options.ignore:
        raise UsageError(
            f"{'--stop' if options.stop else '--ignore'} applies to code that is yet to run. Put "
            "the code under %%backward_debug, or add --watch, which starts a new watch."
        )


class CellWatch:
    """A watch, and the shell whose cells it follows."""

    def __init__(self, shell: Any, watch: Watch, options: argparse.Namespace) -> None:
        self.watch = watch
        self.is_cell_reported = False
        """Whether a magic in the running cell shows a report of its own."""
        self._shell, self._options = shell, options
        self._handlers = {"pre_run_cell": self._cell_started, "post_run_cell": self._cell_ended}
        for event, handler in self._handlers.items():
            shell.events.register(event, handler)

    @property
    def shows_report(self) -> bool:
        """Whether the running cell's verdicts will be shown under it."""
        return not (self._options.quiet or self.is_cell_reported)

    def end(self) -> None:
        del _watches[self._shell]
        for event, handler in self._handlers.items():
            self._shell.events.unregister(event, handler)
        self.watch.close()

    def _cell_started(self, cell: object) -> None:
        self.is_cell_reported = False
        self.watch.cell_started()

    def _cell_ended(self, result: Any) -> None:
        if "backward_debug" not in self._shell.magics_manager.magics["line"]:
            self.end()  # The extension has been unloaded.
            return
        error = result and result.error_in_exec
        news = self.watch.news(f"In [{result and result.execution_count}]", error)
        for run in () if self.is_cell_reported else news:
            present(self._shell, Report(run), self._options)
