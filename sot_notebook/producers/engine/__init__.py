"""Reports the built-in engine's forward and backward passes to the diagnosis."""

from sot_notebook.producers.engine.observer import observing
from sot_notebook.producers.engine.postmortem import post_mortem

__all__ = ["observing", "post_mortem"]
