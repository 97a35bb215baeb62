"""Shows runs: as text, in a notebook's cells and sidebar, as a widget, and as an HTML page."""

from typing import TYPE_CHECKING

from sot_notebook.widgets.notebook import connect, disconnect, show

if TYPE_CHECKING:
    from sot_notebook.widgets.widget import RunWidget

__all__ = ["RunWidget", "connect", "disconnect", "show"]


def __getattr__(name: str) -> object:
    # Importing anywidget takes longer than all the rest of `%load_ext`.
    if name == "RunWidget":
        from sot_notebook.widgets.widget import RunWidget

        return RunWidget
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
