"""Gives each op one name and a set of roles, whichever framework ran it."""

import re
from collections.abc import Mapping
from functools import cache
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from sot_notebook.support.frames import RawStack, Site, is_own
from sot_notebook.trace.stacks import expand

Role: TypeAlias = Literal[
    "elementwise", "view", "product", "additive", "scaling", "linear", "bounded slope", "rounding",
    "logarithm", "softmax", "magnitude", "choice", "shape only", "loss", "class loss",
    "finiteness test", "checkpoint", "row by row", "along an axis",
]  # fmt: skip

_VIEWS = "t transpose permute reshape view squeeze unsqueeze expand flatten"
_LINEAR = f"{_VIEWS} add subtract neg sum mean concat stack split slice select getitem clone"
_ROLES: dict[Role, str] = {
    "elementwise": "add subtract multiply divide pow neg scale cast clip abs sign square sqrt "
    "rsqrt reciprocal exp expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh "
    "tanh asinh acosh atanh erf sigmoid logit relu gelu silu softplus leaky_relu maximum minimum "
    "remainder hypot xlogy full expand floor ceil round clone assign masked_fill where",
    "view": _VIEWS,
    "product": "matmul linear einsum conv1d conv2d conv3d",
    "additive": "add subtract",
    "scaling": "multiply divide scale neg",
    "linear": f"{_LINEAR} scale cast",  # Its derivative reads no tensor.
    "bounded slope": f"{_LINEAR} where relu",  # It sends no larger a gradient than it gets.
    "rounding": "floor ceil round trunc sign",  # It has a derivative, which is 0 everywhere.
    "logarithm": "log log2 log10",
    "softmax": "softmax log_softmax cross_entropy logsumexp scaled_dot_product_attention "
    "multi_head_attention",
    "magnitude": "square pow abs norm",
    "choice": "embedding gather gather_nd index_select take_along_axis getitem where masked_fill",
    "shape only": "zeros_like ones_like full_like empty_like rand_like randn_like",
    "loss": "dist cdist pairwise_distance kl_div cosine_similarity square_error_cost",
    "class loss": "cross_entropy nll_loss",  # It takes a score for each class.
    # Where the first axis keeps its length, each row of the result comes from that of the input.
    "row by row": "linear matmul conv1d conv2d conv3d embedding layer_norm rms_norm group_norm "
    "instance_norm batch_norm dropout softmax log_softmax normalize pad interpolate reshape view "
    "flatten squeeze unsqueeze contiguous pin_memory one_hot",
    "along an axis": "sum mean norm var std max min amax amin prod cumsum logsumexp concat split "
    "chunk unbind slice getitem transpose permute",
    "finiteness test": "isnan isinf isfinite",
    "checkpoint": "checkpoint_function recompute_function",  # It is reentrant.
}


class OpKind(NamedTuple):
    """An op under its canonical name. One with no role is treated with the fewest assumptions."""

    name: str
    roles: frozenset[Role] = frozenset()


NO_OP = OpKind("")
COMPILED_REGION = OpKind("compiled region")
"""Stands for a call through the framework's compiler, whose ops cannot be seen."""


class OpTable:
    """One framework's ops. `spellings` gives, for a canonical name, the framework's other ones."""

    def __init__(self, folder: str, spellings: Mapping[str, str]) -> None:
        self.folder = folder
        self._canonical = {other: name for name in spellings for other in spellings[name].split()}
        self.kind = cache(self._kind)

    def _kind(self, spelling: str) -> OpKind:
        """`__truediv__`, `div_`, `DivBackward0` and `DivideGradNode` are all `divide`."""
        stem = re.sub(r"(GradNode|Backward\d*)$", "", spelling)
        name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", stem).lower().strip("_")
        name = self._canonical.get(name, name)
        roles = {role for role, names in _ROLES.items() if name in names.split()}
        if name.endswith("_loss") or "cross_entropy" in name:
            roles.add("loss")
        return OpKind(name, frozenset(roles))

    def owns(self, filename: str) -> bool:
        """Whether the file is the framework's or ours, and so no part of the user's program."""
        return filename.startswith(self.folder) or is_own(filename)

    def caller(self, stack: RawStack) -> Site | None:
        """The innermost site that is the program's. All ops of one framework call share it."""
        return next((site for site in expand(stack) if not self.owns(site[0].co_filename)), None)

    def enclosing(self, stack: RawStack) -> list[OpKind]:
        """The framework's functions that an op ran inside, such as the `std` around a `sqrt`."""
        sites = takewhile(lambda site: self.owns(site[0].co_filename), expand(stack))
        return [self.kind(code.co_name) for code, _ in sites]
