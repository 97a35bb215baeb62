"""What JupyterLab needs to find a run's lines again after their cells have been edited."""

import re
from dataclasses import replace
from typing import Any, TypedDict

from sot_notebook.trace.format.encoding import encode
from sot_notebook.trace.location import Location
from sot_notebook.trace.run import Run
from sot_notebook.trace.translation import Translation

_PLACE = re.compile(rb"In \[(\d+)\] line (\d+)")


class Link(TypedDict):
    cell_id: str | None
    text: str
    """The line, without its indentation."""
    occurrence: int
    """How many earlier lines of the cell have the same text."""


class Cells:
    """The cells that a shell has run, by execution count."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._ids: dict[int, str] = {}

    @property
    def running(self) -> int:
        return len(self._shell.history_manager.input_hist_raw) - 1

    def note_running_cell(self, *event: object) -> None:
        kernel = getattr(self._shell, "kernel", None)
        request = kernel.get_parent() if kernel else {}
        if cell_id := request.get("metadata", {}).get("cellId"):
            self._ids.setdefault(self.running, cell_id)

    def links(self, run: Run) -> dict[str, Link]:
        """By names like `In [3] line 6`, for the run's locations and those in its messages."""
        self.note_running_cell()
        places: set[tuple[int, int]] = set()

        def collect(location: Location) -> Location:
            if location.cell is not None:
                places.add((location.cell, location.lineno))
            return location

        # Steps are most of a run and mention no line but their own, so they are not encoded.
        verdicts = replace(run, steps=()) if isinstance(run, Translation) else run
        mentioned = _PLACE.findall(encode(verdicts, {Location: collect}))
        places.update((int(count), int(lineno)) for count, lineno in mentioned)
        for step in run.steps if isinstance(run, Translation) else ():
            collect(step.location)
        links = {f"In [{count}] line {n}": self._link(count, n) for count, n in sorted(places)}
        return {name: link for name, link in links.items() if link}

    def _link(self, count: int, lineno: int) -> Link | None:
        if count > self.running:
            return None  # The run was loaded from a file.
        # IPython numbers a cell's lines from the first that is not blank.
        source = self._shell.history_manager.input_hist_raw[count].lstrip()
        lines = [line.strip() for line in source.split("\n")]
        if not 0 < lineno <= len(lines):
            return None
        text = lines[lineno - 1]
        occurrence = lines[: lineno - 1].count(text)
        return Link(cell_id=self._ids.get(count), text=text, occurrence=occurrence)
