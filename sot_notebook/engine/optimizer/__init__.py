"""`paddle.optimizer`."""

from sot_notebook.engine.missing import explain_missing_names
from sot_notebook.engine.optimizer import lr
from sot_notebook.engine.optimizer.adam import Adam, AdamW
from sot_notebook.engine.optimizer.base import Optimizer
from sot_notebook.engine.optimizer.descent import SGD, Momentum, RMSProp

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]

explain_missing_names(__name__)
