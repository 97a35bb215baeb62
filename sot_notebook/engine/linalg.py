"""`paddle.linalg`: the norms and the product."""

from sot_notebook.engine.functions.matrices import matmul, norm, vector_norm
from sot_notebook.engine.missing import explain_missing_names

__all__ = ["matmul", "norm", "vector_norm"]

explain_missing_names(__name__)
