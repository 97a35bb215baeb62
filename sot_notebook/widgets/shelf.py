"""The runs that the kernel keeps for the browser, and the settings that bound them."""

import time
from typing import Any

from traitlets import Enum, Int, observe
from traitlets.config import Configurable

from sot_notebook.trace.run import Run
from sot_notebook.widgets.links import Cells
from sot_notebook.widgets.parcel import Parcel, fit, pack
from sot_notebook.widgets.text import render


class SotViews(Configurable):
    """How runs are shown and kept. Set these with `%config SotViews.max_runs = 100`."""

    max_embedded_bytes = Int(
        1_000_000, min=0, help="The most that one run adds to a notebook, its verdicts aside."
    ).tag(config=True)
    max_runs = Int(50, min=0, help="How many runs the kernel keeps for the views.").tag(config=True)
    host = Enum(
        ["auto", "extension", "widget"],
        default_value="auto",
        help="What draws a run in a cell. 'auto' is 'widget' in VS Code and Colab, which do not "
        "load JupyterLab extensions, and 'extension' elsewhere.",
    ).tag(config=True)

    def __init__(self, cells: Cells | None = None, **traits: Any) -> None:
        self.cells = cells
        self._parcels: dict[tuple[str, int | None], Parcel] = {}
        """By content and execution count: one cell may show a run twice, or as a widget too."""
        self._dropped = 0
        super().__init__(**traits)

    def keep(self, run: Run) -> Parcel:
        """Keep the whole run, and give the part of it that may be embedded in a cell."""
        whole = pack(run)
        whole["headline"] = render(run).partition("\n")[0]
        whole["links"] = self.cells.links(run) if self.cells else {}
        showing = whole["key"], self.cells.running if self.cells else None
        earlier = self._parcels.get(showing)
        whole["shown_at"] = earlier["shown_at"] if earlier else time.time()
        self._parcels[showing] = whole
        self._drop_oldest()
        return fit(run, whole, self.max_embedded_bytes)

    def answer(self, request: dict[str, Any]) -> dict[str, object]:
        """The run with the requested key, or without a key the list of runs, oldest first."""
        parcels = list(self._parcels.values())
        if "key" in request:
            return {
                "parcel": next((it for it in parcels[::-1] if it["key"] == request["key"]), None)
            }
        runs = [
            {name: parcel[name] for name in ("key", "kind", "headline", "shown_at")}
            for parcel in parcels
        ]
        return {"runs": runs, "dropped": self._dropped, "limit": self.max_runs}

    @observe("max_runs")
    def _drop_oldest(self, change: object = None) -> None:
        while len(self._parcels) > self.max_runs:
            del self._parcels[next(iter(self._parcels))]
            self._dropped += 1
