"""`%%sot` and `%%backward_debug`: arguments in, the code run once, the result shown."""

import ast
from contextlib import ExitStack
from functools import partial
from typing import Any

from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

from sot_notebook import widgets
from sot_notebook.shell.cells import CellCompiler
from sot_notebook.shell.last_failure import LastFailure
from sot_notebook.shell.requests import Request, read_request, with_options
from sot_notebook.shell.runs import MagicRun, explain_last_failure
from sot_notebook.shell.tracebacks import users_frames_only
from sot_notebook.shell.watching import handle_watch_options, showing_error, watch_of

_NAMES = ("sot", "backward_debug")
_CELL_CALLS = tuple(f"get_ipython().run_cell_magic({name!r}, " for name in _NAMES)


@magics_class
class SotMagics(Magics):
    """The `sot` and `backward_debug` magics of one shell."""

    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.installed = ExitStack()
        self.last_failure = LastFailure()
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

        `%backward_debug --watch` observes every later cell, until `--no-watch`. Meanwhile
        `%backward_debug` with no statement gives the report so far.
        """
        return self._run("backward_debug", line, cell, local_ns)

    def _run(self, name: str, line: str, text: str | None, local_names: Any) -> object:
        request = read_request(self, name, line, text)
        if handle_watch_options(self.shell, request):
            return None
        if request.is_post_mortem:
            explain_last_failure(self.shell, request, self.last_failure)
            return None
        return self._prepared(request, local_names).run()

    def _prepared(self, request: Request, local_names: Any = None) -> MagicRun:
        if "backward_debug" in request.magics and (watch := watch_of(self.shell)):
            watch.is_cell_reported = True
        return MagicRun(self.shell, self._compiler, request, local_names)

    async def run_awaiting(self, name: str, line: str, text: str) -> object:
        """The cell magics for a body with top-level await. `allow_await` directs them here."""
        request = read_request(self, name, line, text)
        return await self._prepared(request).run_awaiting()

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


def register(shell: Any) -> None:
    unregister(shell)
    magics = SotMagics(shell)
    shell.register_magics(magics)
    shell.input_transformers_post.append(magics.allow_await)
    magics.installed.callback(shell.input_transformers_post.remove, magics.allow_await)
    magics.installed.enter_context(users_frames_only(shell, partial(showing_error, shell)))
    shell.events.register("post_run_cell", magics.last_failure.cell_ended)
    magics.installed.callback(
        shell.events.unregister, "post_run_cell", magics.last_failure.cell_ended
    )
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
