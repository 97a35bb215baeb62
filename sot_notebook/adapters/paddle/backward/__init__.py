"""Reports Paddle's forward and backward passes to the diagnosis."""

from sot_notebook.adapters.paddle.backward.hooks import observing
from sot_notebook.adapters.paddle.backward.postmortem import post_mortem

__all__ = ["observing", "post_mortem"]
