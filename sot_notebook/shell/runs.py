"""One use of the magics: the code is compiled, run under observation, and its results shown."""

import argparse
import sys
from dataclasses import replace
from types import CodeType
from typing import Any

from IPython.core.error import UsageError

from sot_notebook import widgets
from sot_notebook.observing.choice import Choice, choose
from sot_notebook.observing.fingerprinting import Fingerprinting
from sot_notebook.observing.interrupts import interrupt_held
from sot_notebook.observing.observation import Diagnosing, Observation, Translating
from sot_notebook.results import BadStep, Report, Trace
from sot_notebook.shell.cells import CellCompiler, awaits, cell_position, line_position
from sot_notebook.shell.last_failure import LastFailure
from sot_notebook.shell.requests import Request
from sot_notebook.support.faults import FaultGuard


class MagicRun:
    """Compiles the code under one use of the magics, observes it as it runs, and shows results."""

    def __init__(
        self, shell: Any, compiler: CellCompiler, request: Request, local_names: Any = None
    ) -> None:
        self._shell = shell
        self._request = request
        self._names = shell.user_ns if local_names is None else local_names
        self._is_running = False
        if request.cell is None:
            position = line_position(shell)
        else:
            position = cell_position(shell, request.name, request.cell)
        position = replace(position, lineno=position.lineno + request.skipped)
        self._cell = compiler.compile(request.body, position)
        if not self._cell.statements:
            where = "after %" if request.cell is None else "under %%"
            raise UsageError(f"There is no code to run. Put it {where}{request.name}.")
        choice = _choose(shell, request, self._cell.statements, self._names)
        translating = diagnosing = None
        if (options := request.magics.get("sot")) is not None:
            translating = Translating(options.fresh, options.strict, options.max_steps, True)
            # Real frameworks cache by code object too, and must compile as they would without us.
            if choice.producer == "engine":
                self._cell = compiler.reuse(self._cell, position)
        if (options := request.magics.get("backward_debug")) is not None:
            diagnosing = diagnosing_of(options)
        title = f"In [{position.cell}]"
        self._observation = Observation(choice, title, translating, diagnosing, request.caveats)
        if options is not None and options.fingerprint:
            self._observation.fingerprinting = Fingerprinting(title, request.on)

    # Neither of these is a `with` block: an interrupt that landed as its `__exit__` began would
    # leave us attached. Here it lands inside the `try`, and the handler ends the run.

    def run(self) -> object:
        """Run the code, and return its value."""
        if any(map(awaits, self._cell.statements)):
            name = self._request.name
            raise UsageError(f"To use await, put the code in a cell that starts with %%{name}.")
        try:
            self._begin()
            for statement in self._cell.statements:
                value = self._evaluate(statement)
            self._end(None)
        except BaseException as error:
            self._end(error)
            raise
        return None if self._cell.silenced else value

    async def run_awaiting(self) -> object:
        try:
            self._begin()
            for statement in self._cell.statements:
                value = self._evaluate(statement)
                if awaits(statement):
                    value = await value
            self._end(None)
        except BaseException as error:
            self._end(error)
            raise
        return None if self._cell.silenced else value

    def _begin(self) -> None:
        with interrupt_held():
            self._observation.open()
            self._is_running = True

    def _evaluate(self, statement: CodeType) -> Any:
        return self._observation.run_code(statement, self._shell.user_global_ns, self._names)

    def _end(self, error: BaseException | None) -> None:
        with interrupt_held():
            if not self._is_running:
                return
            self._is_running = False
            observation = self._observation
            options = self._request.magics.get("backward_debug")
            if isinstance(error, BadStep) and options and options.stop and not options.quiet:
                error._leave_verdict_to_report()
            try:
                observation.close(error)
            finally:
                if observation.fingerprinting is not None:
                    name = self._request.magics["backward_debug"].fingerprint
                    self._shell.user_ns[name] = observation.fingerprinting.result
                for name, options in self._request.magics.items():
                    result = observation.trace if name == "sot" else observation.report
                    present(self._shell, result, options)


def diagnosing_of(options: argparse.Namespace) -> Diagnosing:
    """What the options of `%backward_debug` ask for."""
    ignore = tuple(options.ignore or ())
    return Diagnosing(options.detailed_passes, stop=options.stop, ignore=ignore)


def explain_last_failure(shell: Any, request: Request, last: LastFailure) -> None:
    on = _choose(shell, request, (), shell.user_ns).producer if request.on else None
    diagnosis = last.explain(on)
    if diagnosis is None:
        raise UsageError(
            "No backward pass has failed, so there is nothing to explain. To look for a NaN or "
            "a missing gradient, run the forward and backward pass under %%backward_debug."
        )
    present(shell, Report(diagnosis), request.magics["backward_debug"])


def _choose(shell: Any, request: Request, codes: tuple[CodeType, ...], local_names: Any) -> Choice:
    names = {**shell.user_global_ns, **local_names}
    try:
        return choose(request.on, codes, names, names.values)
    except ValueError as error:
        raise UsageError(f"--on: {error}.") from None


def present(shell: Any, result: Trace | Report, options: argparse.Namespace) -> None:
    """Bind and show a result as a magic's options ask."""
    if options.output:
        shell.user_ns[options.output] = result
    with FaultGuard(_complain):
        if options.text and not options.quiet:
            print(result)
        widgets.show(result._run, quiet=options.quiet or options.text)


def _complain(fault: str) -> None:
    print(f"sot_notebook could not show its result: {fault}", file=sys.stderr)
