"""Displays runs in a shell, and answers the JupyterLab extension's requests for them."""

import sys
from typing import TYPE_CHECKING, Any, cast

from sot_notebook.trace.run import Run

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from sot_notebook.widgets.shelf import SotViews

COMM_TARGET = "sot_notebook"


def connect(shell: "InteractiveShell") -> "SotViews":
    """Make the shell keep runs for the sidebar, unless it already does."""
    from sot_notebook.widgets.links import Cells
    from sot_notebook.widgets.shelf import SotViews

    for configurable in _configurables(shell):
        if isinstance(configurable, SotViews):
            return configurable
    cells = Cells(shell)
    views = SotViews(cells, parent=shell)
    shell.events.register("post_run_cell", cells.note_running_cell)
    _configurables(shell).append(views)

    # Each request is a comm of its own, so a restart or a reload leaves nothing to reconnect.
    def reply(comm: Any, message: dict[str, Any]) -> None:
        comm.close(views.answer(message["content"]["data"]))

    if manager := _comm_manager(shell):
        manager.register_target(COMM_TARGET, reply)
    return views


def disconnect(shell: "InteractiveShell") -> None:
    """Undo `connect`, and forget the kept runs."""
    views = connect(shell)
    _configurables(shell).remove(views)
    if views.cells:
        shell.events.unregister("post_run_cell", views.cells.note_running_cell)
    if manager := _comm_manager(shell):
        manager.unregister_target(COMM_TARGET, None)
    # Importing it would import ipywidgets, and only a widget can have started it.
    if layouts := sys.modules.get("sot_notebook.widgets.layouts"):
        layouts.stop_saving_runs_in_layouts(shell)


def show(run: Run, quiet: bool = False) -> None:
    """Display the run and list it in the sidebar. With `quiet`, only list it.

    Where there is no notebook, as in a terminal, this gives the text form.
    """
    from IPython.core.getipython import get_ipython
    from IPython.display import display

    from sot_notebook.widgets.parcel import mime_bundle
    from sot_notebook.widgets.text import render

    shell = get_ipython()
    if shell is None or _comm_manager(shell) is None:
        if not quiet:
            print(render(run))
        return
    views = connect(shell)
    if quiet:
        views.keep(run)
    elif views.host == "widget" or (views.host == "auto" and _lacks_extensions(shell)):
        from sot_notebook.widgets.widget import RunWidget

        display(RunWidget(run))  # type: ignore[no-untyped-call]
    else:
        data, metadata = mime_bundle(views.keep(run), {"text/plain": render(run)})
        display(data, metadata=metadata, raw=True)  # type: ignore[no-untyped-call]


def _configurables(shell: Any) -> list[object]:
    """What `%config` can set."""
    return cast(list[object], shell.configurables)


def _comm_manager(shell: "InteractiveShell") -> Any:
    return getattr(getattr(shell, "kernel", None), "comm_manager", None)


def _lacks_extensions(shell: "InteractiveShell") -> bool:
    return "google.colab" in sys.modules or "__vsc_ipynb_file__" in shell.user_ns
