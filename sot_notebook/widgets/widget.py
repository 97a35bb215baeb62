"""The views as an ipywidget that Python can drive, observe and lay out."""

from pathlib import Path
from typing import Any, cast

from anywidget import AnyWidget
from IPython.core.getipython import get_ipython
from traitlets import Dict, Int, TraitError, Unicode, validate

from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.comparison import ComparisonRecord
from sot_notebook.trace.fingerprint import FingerprintRecord
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.run import Run
from sot_notebook.trace.translation import Translation
from sot_notebook.widgets.layouts import save_runs_in_layouts
from sot_notebook.widgets.notebook import connect
from sot_notebook.widgets.parcel import Parcel, mime_bundle
from sot_notebook.widgets.shelf import SotViews
from sot_notebook.widgets.text import render

_STATIC = Path(__file__).with_name("static")
_VIEWS = {
    Translation: ("summary", "steps", "guards", "graph"),
    Diagnosis: ("summary", "backward", "gradients", "timeline"),
    Numerics: ("summary", "operators", "checker", "comparison"),
    FingerprintRecord: ("summary", "tensors", "operators", "checker"),
    ComparisonRecord: ("summary", "compare"),
}


class RunWidget(AnyWidget):
    """The views of one run. `view`, `step`, `graph` and `node` follow the user, and can be set."""

    # As text, because anywidget starts a file watcher for a path outside site-packages.
    _esm = (_STATIC / "widget.js").read_text(encoding="utf-8")
    _css = (_STATIC / "views.css").read_text(encoding="utf-8")
    _sot_parcel = Dict().tag(sync=True)

    view = Unicode("summary", help="The open tab.").tag(sync=True)
    step = Int(0, help="The current step, as an index into `steps`.").tag(sync=True)
    graph = Int(None, allow_none=True, help="The id of the selected graph.").tag(sync=True)
    node = Int(None, allow_none=True, help="The id of the selected GradNode.").tag(sync=True)

    def __init__(self, run: Run, **traits: Any) -> None:
        shell = get_ipython()
        self._shelf = SotViews() if shell is None else connect(shell)
        if shell is not None:
            save_runs_in_layouts(shell)
        parcel = self._shelf.keep(run)
        # Not the run itself: ipywidgets holds every widget until it is closed.
        self._text = render(run)
        self._views = _VIEWS[type(run)]
        self._allowed = _allowed(run)
        super().__init__(_sot_parcel=parcel, **traits)
        self.on_msg(lambda _, request, buffers: self.send(self._shelf.answer(request)))

    def __repr__(self) -> str:
        return self._text

    def _repr_mimebundle_(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The widget, with a copy for JupyterLab to show once the kernel is gone."""
        live = super()._repr_mimebundle_(**options) or ({}, {})
        data, metadata = mime_bundle(cast(Parcel, self._sot_parcel), live)
        return {**data, "text/plain": self._text}, metadata

    @validate("view")
    def _check_view(self, proposal: dict[str, Any]) -> Any:
        if proposal["value"] not in self._views:
            raise TraitError(f"view must be one of {self._views}, not {proposal['value']!r}")
        return proposal["value"]

    @validate("step", "graph", "node")
    def _check_selection(self, proposal: dict[str, Any]) -> Any:
        name, value = proposal["trait"].name, proposal["value"]
        allowed = self._allowed.get(name, ())
        if value is not None and value not in allowed:
            raise TraitError(f"This run has no {name} {value}; it has {len(allowed)} {name}s")
        return value


def _allowed(run: Run) -> dict[str, range | set[int]]:
    if isinstance(run, Translation):
        graphs = {graph.id for graph in (*run.graphs, *run.other_entries)}
        return {"step": range(len(run.steps)), "graph": graphs}
    if isinstance(run, Diagnosis):
        return {"node": {node.id for each in run.passes for node in each.nodes}}
    return {}
