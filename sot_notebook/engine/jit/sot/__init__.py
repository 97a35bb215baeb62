"""`paddle.jit.sot`: the translator's own entry point, its limits and its debugging aids."""

from sot_notebook.engine.jit.sot import psdb
from sot_notebook.engine.jit.static import to_static as symbolic_translate
from sot_notebook.engine.translator.cache import limits

__all__ = ["limits", "psdb", "symbolic_translate"]
