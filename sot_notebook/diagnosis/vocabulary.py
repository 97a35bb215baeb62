"""Families of ops, under one spelling for the engine, Paddle and PyTorch.

An op that is in no family is treated with the fewest assumptions.
"""

import re
from functools import lru_cache
from itertools import takewhile

from sot_notebook.support.frames import RawStack, is_library
from sot_notebook.trace.stacks import expand

_SPELLINGS = {
    "add": "radd iadd elementwise_add",
    "subtract": "sub rsub isub elementwise_sub",
    "multiply": "mul rmul imul elementwise_mul",
    "divide": "div truediv rtruediv itruediv rdiv true_divide elementwise_div div_scale",
    "pow": "power rpow ipow elementwise_pow",
    "matmul": "mm bmm mv dot rmatmul matmul_v2",
    "linear": "addmm linear_v2",
    "cast": "astype to to_copy type half float double bfloat16",
    "clip": "clamp clamp_min clamp_max",
    "neg": "negative",
    "atan2": "arctan2",
    "acos": "arccos",
    "asin": "arcsin",
    "atanh": "arctanh",
    "norm": "p_norm vector_norm linalg_vector_norm linalg_norm frobenius_norm",
    "cross_entropy": "cross_entropy_with_softmax softmax_with_cross_entropy",
}
_CANONICAL = {other: name for name, others in _SPELLINGS.items() for other in others.split()}


def _family(names: str) -> frozenset[str]:
    return frozenset(names.split())


LOGARITHMS = _family("log log2 log10")
SOFTMAXES = _family("softmax log_softmax cross_entropy logsumexp scaled_dot_product_attention")
ELEMENTWISE = LOGARITHMS | _family(
    "add subtract multiply divide pow neg scale cast clip abs sign square sqrt rsqrt reciprocal "
    "exp expm1 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf "
    "sigmoid logit relu gelu silu softplus leaky_relu maximum minimum remainder hypot xlogy "
    "full expand floor ceil round clone assign masked_fill where"
)
PRODUCTS = _family("matmul linear einsum conv1d conv2d conv3d")
REARRANGEMENTS = _family("cast t transpose permute reshape view squeeze unsqueeze expand flatten")
TAME = REARRANGEMENTS - {"cast"} | _family(
    "add subtract neg sum mean concat cat stack split slice select getitem where clone relu"
)
"""Ops whose derivative is no larger than the gradient that it is given."""
STEPS = _family("floor ceil round trunc sign")
"""Ops that have a derivative, which is 0 everywhere."""
CHOICES = _family(
    "embedding gather gather_nd index_select take_along_axis getitem index_elementwise_get where "
    "masked_fill"
)
"""Ops that pick values by indices or by a mask."""
SHAPE_ONLY = _family("zeros_like ones_like full_like empty_like rand_like randn_like")
"""Ops that do not read the values of their input."""

_COMPARISONS = _family(
    "subtract dist cdist pairwise_distance kl_div cosine_similarity square_error_cost"
)


@lru_cache(maxsize=4096)
def canonical(op: str) -> str:
    """`__truediv__`, `div_`, `DivBackward0` and `DivideGradNode` are all `divide`."""
    stem = re.sub(r"(GradNode|Backward\d*)$", "", op)
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", stem).lower().strip("_")
    return _CANONICAL.get(name, name)


def enclosing(stack: RawStack) -> list[str]:
    """The library functions that an op ran inside, such as the `std` around a `sqrt`."""
    sites = takewhile(lambda site: is_library(site[0].co_filename), expand(stack))
    return [canonical(code.co_name) for code, _ in sites]


def compares(op: str) -> bool:
    """Whether a canonical op measures one tensor against another, as a loss does."""
    return op in _COMPARISONS or op.endswith("_loss") or "cross_entropy" in op
