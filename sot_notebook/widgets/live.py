"""Sends the sidebar a run that is still going on, while the kernel is too busy to be asked."""

import sys
from collections.abc import Callable

from sot_notebook.trace.run import Run

DISPLAY_ID = "sot_notebook-live"


def live_display() -> Callable[[Run], None] | None:
    """What shows such a run, or None outside a kernel."""
    ipython = sys.modules.get("IPython")
    kernel = getattr(ipython and ipython.get_ipython(), "kernel", None)
    if kernel is None or getattr(kernel, "iopub_socket", None) is None:
        return None

    def show(run: Run) -> None:
        from sot_notebook.widgets.parcel import MIME_TYPE, pack
        from sot_notebook.widgets.text import render

        parcel = {**pack(run), "headline": render(run).partition("\n")[0]}
        # No output has this id, so every other front end passes over the update. It is not sent
        # through `display`, where `%%capture` would take it for an output.
        update = {
            "data": {},
            "metadata": {MIME_TYPE: parcel},
            "transient": {"display_id": DISPLAY_ID},
        }
        kernel.send_response(kernel.iopub_socket, "update_display_data", update)

    return show
