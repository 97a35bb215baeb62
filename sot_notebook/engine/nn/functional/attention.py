"""Attention."""

import math

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.nn.functional.activation import softmax
from sot_notebook.engine.nn.functional.common import dropout, like
from sot_notebook.engine.ops.normalizing import masked_softmax

_softmax_where = masked_softmax.named("softmax")


@graph_op
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    *,
    scale: float | None = None,
    name: Name = None,
) -> Tensor:
    """Tensors are [batch, position, head, feature]. Several query heads may share a key head."""
    if query.ndim == key.ndim == value.ndim == 3:
        query, key, value = query[None], key[None], value[None]
        return scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, training, scale=scale
        )[0]
    if not query.ndim == key.ndim == value.ndim == 4 or query.shape[2] % key.shape[2]:
        raise ValueError(
            "scaled_dot_product_attention: expected [batch, position, head, feature], but query, "
            f"key and value have shapes {query.shape}, {key.shape} and {value.shape}."
        )
    if (sharing := query.shape[2] // key.shape[2]) > 1:
        key, value = (paddle.repeat_interleave(x, sharing, axis=2) for x in (key, value))
    query, key, value = (x.transpose([0, 2, 1, 3]) for x in (query, key, value))
    out, _ = attend(query, key, value, attn_mask, dropout_p if training else 0, is_causal, scale)
    return out.transpose([0, 2, 1, 3])


@graph_op
def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The mixed values and the weights, for tensors of [batch, head, position, feature].

    A floating-point mask is added to the scores; any other keeps the positions where it is set.
    """
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = paddle.matmul(query * scale, key, transpose_y=True)
    keep = None
    if mask is not None and mask.dtype.is_floating:
        scores = scores + like(mask, scores)
    elif mask is not None:
        keep = mask.astype("bool")
    if is_causal:
        keys = paddle.arange(key.shape[-2], device=key.place)
        earlier = keys <= paddle.arange(query.shape[-2], device=key.place)[:, None]
        keep = earlier if keep is None else keep & earlier
    weights = (
        softmax(scores) if keep is None else _softmax_where(scores, keep, axis=scores.ndim - 1)
    )
    weights = dropout(weights, dropout_p)
    return paddle.matmul(weights, value), weights


@graph_op
def as_penalty(mask: Tensor) -> Tensor:
    """A mask to add to scores. Paddle's penalty is finite, so a fully hidden row is not NaN."""
    return mask if mask.dtype.is_floating else (mask.astype("float32") - 1) * 1e9
