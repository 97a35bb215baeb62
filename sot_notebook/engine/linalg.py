"""`paddle.linalg`: the norms and the product."""

from sot_notebook.engine.functions.matrices import matmul, norm, vector_norm
from sot_notebook.engine.signatures import aliased_ops
from sot_notebook.engine.surface import publish

__all__ = ["matmul", "norm", "vector_norm"]

globals().update(aliased_ops(globals()))
publish(__name__)
