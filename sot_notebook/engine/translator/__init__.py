"""Records what interpreted code does as guards, a graph and side effects, and replays that."""

from sot_notebook.engine.translator.cells import forget, run_code
from sot_notebook.engine.translator.reporter import observing

__all__ = ["forget", "observing", "run_code"]
