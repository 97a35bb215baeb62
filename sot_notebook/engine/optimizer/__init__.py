"""`paddle.optimizer`."""

from sot_notebook.engine.optimizer import lr
from sot_notebook.engine.optimizer.adam import Adam, AdamW
from sot_notebook.engine.optimizer.base import Optimizer
from sot_notebook.engine.optimizer.descent import SGD, Momentum, RMSProp
from sot_notebook.engine.surface import publish

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]

publish(__name__)
