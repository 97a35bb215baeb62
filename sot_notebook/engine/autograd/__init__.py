"""The backward pass, grad modes and user-defined derivatives."""

from sot_notebook.engine.autograd.calls import backward, grad
from sot_notebook.engine.autograd.modes import (
    enable_grad,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from sot_notebook.engine.autograd.pylayer import PyLayer, PyLayerContext
from sot_notebook.engine.surface import publish

__all__ = [
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]

publish(__name__)
