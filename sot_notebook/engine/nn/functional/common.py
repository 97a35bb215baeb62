"""Linear maps, embeddings and dropout."""

from collections.abc import Sequence

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.functions.matrices import matmul
from sot_notebook.engine.nn.arguments import one_of, probability
from sot_notebook.engine.nn.functional.layout import channel_axis
from sot_notebook.engine.ops import labels
from sot_notebook.engine.ops.activations import where_positive
from sot_notebook.engine.ops.dtypes import DTypeLike

_drop = where_positive.named("dropout")


@graph_op
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, name: Name = None) -> Tensor:
    """`x @ weight + bias`, with a weight of shape [in, out]."""
    product = matmul(x, weight)
    return product if bias is None else product + like(bias, product)


def like(parameter: Tensor, x: Tensor) -> Tensor:
    """A float32 parameter rounded to the type of a half `x`, which it would otherwise widen."""
    return (
        parameter.astype(x.dtype) if x.dtype.is_half and not parameter.dtype.is_half else parameter
    )


@graph_op
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    *,
    sparse: bool = False,
    name: Name = None,
) -> Tensor:
    """The rows of `weight` at `x`. `padding_idx` gives zeros. Gradients are always dense."""
    rows = labels.embedding(weight, x)
    if padding_idx is None:
        return rows
    return where_positive(rows, (x != padding_row(padding_idx, weight.shape[0])).unsqueeze(-1))


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise ValueError(f"padding_idx is {padding_idx}, but there are {rows} embeddings.")
    return padding_idx % rows


@graph_op
def one_hot(x: Tensor, num_classes: int = -1, name: Name = None) -> Tensor:
    classes = int(x.max()) + 1 if num_classes == -1 else num_classes
    return labels.one_hot(x, classes=classes, ignored=None).astype("float32")


@graph_op
def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: Name = None
) -> Tensor:
    prior = 1 / label.shape[-1] if prior_dist is None else prior_dist
    return label * (1 - probability("epsilon", epsilon)) + prior * epsilon


@graph_op
def sequence_mask(
    x: Tensor, maxlen: int | None = None, dtype: DTypeLike = "int64", name: Name = None
) -> Tensor:
    """On a new last axis, ones at the positions before each length in `x`."""
    width = int(x.max()) if maxlen is None else maxlen
    return (paddle.arange(width, device=x.place) < x.unsqueeze(-1)).astype(dtype)


@graph_op
def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    *,
    mode: str = "upscale_in_train",
    name: Name = None,
) -> Tensor:
    """Zero elements with probability `p`; with `axis`, whole slices along those axes."""
    upscale = one_of("mode", mode, ("upscale_in_train", "downscale_in_infer")) == "upscale_in_train"
    if probability("p", p) == 0:
        return x
    if not training:
        return x if upscale else x * (1 - p)
    shape = x.shape
    if axis is not None:
        shape = [1] * x.ndim
        for chosen in axis if isinstance(axis, Sequence) else [axis]:
            shape[chosen] = x.shape[chosen]
    # The draw is float32 whatever x is, so that a run in low precision drops the same elements.
    kept = _drop(x, paddle.rand(shape, "float32", device=x.place) - p)
    return kept / (1 - p) if upscale and p < 1 else kept


@graph_op
def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW", name: Name = None
) -> Tensor:
    """Zero whole channels."""
    return dropout(x, p, [0, channel_axis(x, data_format)], training)
