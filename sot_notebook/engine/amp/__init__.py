"""`paddle.amp`: mixed precision, with real float16 and bfloat16 rounding on the CPU."""

from sot_notebook.engine.amp import debugging
from sot_notebook.engine.amp.casting import auto_cast
from sot_notebook.engine.amp.decorating import decorate
from sot_notebook.engine.amp.scaling import GradScaler
from sot_notebook.engine.surface import publish

__all__ = ["GradScaler", "auto_cast", "debugging", "decorate"]

publish(__name__)
