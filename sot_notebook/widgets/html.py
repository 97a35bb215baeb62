"""Writes a run and its views as one HTML file that needs no kernel and no network."""

import json
import os
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

from sot_notebook.trace.atomic import write_atomically
from sot_notebook.trace.run import Run
from sot_notebook.trace.sharing import WITHOUT_FOLDERS, WITHOUT_VALUES
from sot_notebook.widgets.parcel import pack

_FOLDER = Path(__file__).parent


def to_html(runs: Run | Sequence[Run], path: str | os.PathLike[str], values: bool = True) -> None:
    """Write one run, or several one under another. `values=False` leaves the values out."""
    runs = [runs] if isinstance(runs, Run) else runs
    parcels = [pack(run, WITHOUT_FOLDERS if values else WITHOUT_VALUES) for run in runs]
    page = Template(_read("page.html")).substitute(
        title=escape(next((run.title for run in runs if run.title), "sot_notebook")),
        # With no "<" in it, the user's text cannot close the element that holds it.
        parcels=json.dumps(parcels).replace("<", "\\u003c"),
        style=_read("static/views.css"),
        script=_read("static/page.js"),
        licences=escape(_read("static/LICENSES.txt")),
    )
    write_atomically(path, page.encode(errors="backslashreplace"))


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
