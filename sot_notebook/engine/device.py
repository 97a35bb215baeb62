"""`paddle.device`."""

from sot_notebook.engine.core.devices import get_device, is_compiled_with_cuda, set_device
from sot_notebook.engine.surface import publish

__all__ = ["get_device", "is_compiled_with_cuda", "set_device"]

publish(__name__)
