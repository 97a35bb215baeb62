"""`paddle.jit`: translating functions and layers."""

from sot_notebook.engine.jit import sot
from sot_notebook.engine.jit.static import enable_to_static, not_to_static, to_static
from sot_notebook.engine.surface import publish

__all__ = ["enable_to_static", "not_to_static", "sot", "to_static"]

publish(__name__)
