"""`%%sot` and `%%backward_debug`: arguments in, the code run once, the result shown."""

import argparse
import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import CodeType
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from sot_notebook import widgets
from sot_notebook.observing.choice import Choice, choose
from sot_notebook.observing.observation import Diagnosing, Observation, Translating, post_mortem
from sot_notebook.results import Report, Trace
from sot_notebook.shell.cells import Cell, CellCompiler, awaits, cell_position, line_position
from sot_notebook.shell.requests import Request, read_request, with_options
from sot_notebook.shell.tracebacks import users_frames_only

_NAMES = ("sot", "backward_debug")
_CELL_CALLS = tuple(f"get_ipython().run_cell_magic({name!r}, " for name in _NAMES)


@magics_class
class SotMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.installed = ExitStack()
        self._compiler = CellCompiler(shell)

    @with_options
    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def sot(self, line: str, cell: str | None = None, local_ns: Any = None) -> object:
        """Run code once through the translator, and show what compiled and what did not.

        `%%sot [OPTIONS]` takes the rest of the cell, and `%sot [OPTIONS] STATEMENT` one statement.
        Every `to_static` or `torch.compile` call that the code makes is recorded too.
        """
        return self._run("sot", line, cell, local_ns)

    @with_options
    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    def backward_debug(self, line: str, cell: str | None = None, local_ns: Any = None) -> object:
        """Find the forward line behind a backward error, a NaN or a missing gradient.

        `%%backward_debug [OPTIONS]` runs the rest of the cell once, and
        `%backward_debug [OPTIONS] STATEMENT` one statement. With no statement, it explains the
        last backward failure and runs nothing.
        """
        return self._run("backward_debug", line, cell, local_ns)

    def _run(self, name: str, line: str, text: str | None, local_names: Any) -> object:
        request = read_request(self, name, line, text)
        if (
            text is None
            and [*request.magics] == ["backward_debug"]
            and not request.body.split("#")[0]
        ):
            self._post_mortem(request)
            return None
        cell, observation = self._prepare(request, text, local_names)
        if any(map(awaits, cell.statements)):
            raise UsageError(f"To use await, put the code in a cell that starts with %%{name}.")
        with self._observing(request, observation, local_names) as run:
            for statement in cell.statements:
                value = run(statement)
        return None if cell.silenced else value

    async def run_awaiting(self, name: str, line: str, text: str) -> object:
        """The cell magics for a body with top-level await. `allow_await` directs them here."""
        request = read_request(self, name, line, text)
        cell, observation = self._prepare(request, text, None)
        with self._observing(request, observation, None) as run:
            for statement in cell.statements:
                value = await run(statement) if awaits(statement) else run(statement)
        return None if cell.silenced else value

    def allow_await(self, lines: list[str]) -> list[str]:
        """An input transformer. A magic cannot await, but the cell that calls it can."""
        if len(lines) != 1 or not lines[0].startswith(_CELL_CALLS):
            return lines
        match ast.parse(lines[0]).body:
            case [ast.Expr(ast.Call(args=[name, line, ast.Constant(str(body)) as text]))] if (
                "await" in body or "async" in body
            ) and self.shell.should_run_async(
                body, transformed_cell=self.shell.transform_cell(body)
            ):
                magics = f"get_ipython().magics_manager.registry[{type(self).__name__!r}]"
                arguments = ", ".join(map(ast.unparse, (name, line, text)))
                return [f"await {magics}.run_awaiting({arguments})\n"]
        return lines

    def _prepare(
        self, request: Request, text: str | None, local_names: Any
    ) -> tuple[Cell, Observation]:
        name = next(iter(request.magics))
        if text is None:
            position = line_position(self.shell)
        else:
            position = cell_position(self.shell, name, text)
        position = replace(position, lineno=position.lineno + request.skipped)
        cell = self._compiler.compile(request.body, position)
        if not cell.statements:
            where = f"after %{name}" if text is None else f"under %%{name}"
            raise UsageError(f"There is no code to run. Put it {where}.")
        choice = self._choose(request, cell.statements, local_names)
        translating = None
        if (options := request.magics.get("sot")) is not None:
            translating = Translating(options.fresh, options.strict, options.max_steps, True)
            # Real frameworks cache by code object too, and must compile as they would without us.
            if choice.producer == "engine":
                cell = self._compiler.reuse(cell, position)
        diagnosing = None
        if (options := request.magics.get("backward_debug")) is not None:
            diagnosing = Diagnosing(options.detailed_passes)
        return cell, Observation(choice, f"In [{position.cell}]", translating, diagnosing)

    def _choose(self, request: Request, codes: tuple[CodeType, ...], local_names: Any) -> Choice:
        names = {**self.shell.user_global_ns, **(local_names or self.shell.user_ns)}
        try:
            return choose(request.on, codes, names, names.values)
        except ValueError as error:
            raise UsageError(f"--on: {error}.") from None

    @contextmanager
    def _observing(
        self, request: Request, observation: Observation, local_names: Any
    ) -> Iterator[Callable[[CodeType], Any]]:
        """Give a function that runs a statement, and present the results however the block ends."""
        shell = self.shell
        local_names = shell.user_ns if local_names is None else local_names
        with ExitStack() as presenting, observation:
            for name, options in reversed(request.magics.items()):
                result = observation.trace if name == "sot" else observation.report
                presenting.callback(self._present, result, options)
            yield lambda code: observation.run_code(code, shell.user_global_ns, local_names)

    def _post_mortem(self, request: Request) -> None:
        on = self._choose(request, (), None).producer if request.on else None
        diagnosis = post_mortem(getattr(sys, "last_value", None), on)
        if diagnosis is None:
            raise UsageError(
                "No backward pass has failed, so there is nothing to explain. To look for a NaN or "
                "a missing gradient, run the forward and backward pass under %%backward_debug."
            )
        self._present(Report(diagnosis), request.magics["backward_debug"])

    def _present(self, result: Trace | Report, options: argparse.Namespace) -> None:
        if options.output:
            self.shell.user_ns[options.output] = result
        if options.text and not options.quiet:
            print(result)
        widgets.show(result._run, quiet=options.quiet or options.text)


def register(shell: Any) -> None:
    unregister(shell)
    magics = SotMagics(shell)
    shell.register_magics(magics)
    shell.input_transformers_post.append(magics.allow_await)
    magics.installed.callback(shell.input_transformers_post.remove, magics.allow_await)
    magics.installed.enter_context(users_frames_only(shell))
    widgets.connect(shell)
    magics.installed.callback(widgets.disconnect, shell)


def unregister(shell: Any) -> None:
    manager = shell.magics_manager
    magics = manager.registry.pop(SotMagics.__name__, None)
    if magics is None:
        return
    for table in manager.magics.values():
        for name in _NAMES:
            table.pop(name, None)
    if magics in shell.configurables:
        shell.configurables.remove(magics)
    magics.installed.close()
