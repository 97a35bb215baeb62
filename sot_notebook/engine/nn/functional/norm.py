"""Normalisation."""

from collections.abc import Sequence

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.nn.arguments import Size
from sot_notebook.engine.nn.bookkeeping import bookkeeping, widened
from sot_notebook.engine.nn.functional.common import like
from sot_notebook.engine.nn.functional.layout import channel_axis, per_channel
from sot_notebook.engine.ops.normalizing import standardize

_layer_norm = standardize.named("layer_norm")
_rms_norm = standardize.named("rms_norm")
_batch_norm = standardize.named("batch_norm")
_group_norm = standardize.named("group_norm")


@graph_op
def layer_norm(
    x: Tensor,
    normalized_shape: Size,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: Name = None,
) -> Tensor:
    axes = _last_axes("layer_norm", x, normalized_shape)
    out = _layer_norm(x, axes=axes, epsilon=epsilon, center=True)
    if len(axes) > 1:
        # Paddle keeps these parameters flat.
        shape = x.shape[axes[0] :]
        weight, bias = (None if p is None else p.reshape(shape) for p in (weight, bias))
    return _affine(out, weight, bias)


@graph_op
def rms_norm(
    input: Tensor,
    normalized_shape: Size,
    weight: Tensor | None = None,
    eps: float = 1e-5,
    name: Name = None,
) -> Tensor:
    axes = _last_axes("rms_norm", input, normalized_shape)
    return _affine(_rms_norm(input, axes=axes, epsilon=eps, center=False), weight, None)


@graph_op
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: Name = None,
) -> Tensor:
    """In training, uses the batch's statistics and moves the running ones towards them."""
    mean, variance = (per_channel(v, x, data_format) for v in (running_mean, running_var))
    if not training if use_global_stats is None else use_global_stats:
        out = ((x - mean) * (variance + epsilon).rsqrt()).astype(x.dtype)
    else:
        axes = tuple(axis for axis in range(x.ndim) if axis != channel_axis(x, data_format))
        out = _batch_norm(x, axes=axes, epsilon=epsilon, center=True)
        with bookkeeping():
            wide = widened(x)
            _track(running_mean, wide.mean(axes), momentum)
            _track(running_var, wide.var(axes, unbiased=False), momentum)
    return _affine_by_channel(out, weight, bias, data_format)


@graph_op
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    channel = channel_axis(x, data_format)
    if x.ndim < 2 or x.shape[channel] % num_groups:
        raise ValueError(f"group_norm: cannot split shape {x.shape} into {num_groups} groups.")
    groups = [num_groups, x.shape[channel] // num_groups]
    grouped = x.reshape([*x.shape[:channel], *groups, *x.shape[channel + 1 :]])
    axes = tuple(axis for axis in range(1, grouped.ndim) if axis != channel)
    out = _group_norm(grouped, axes=axes, epsilon=epsilon, center=True).reshape(x.shape)
    return _affine_by_channel(out, weight, bias, data_format)


@graph_op
def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, *, name: Name = None
) -> Tensor:
    """Scale to a `p`-norm of one along `axis`."""
    return x / paddle.norm(x, p=p, axis=axis, keepdim=True).clip(min=epsilon)


@graph_op
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    x1, x2 = paddle.broadcast_tensors([x1, x2])
    squares = (x1 * x1).sum(axis) * (x2 * x2).sum(axis)
    return (x1 * x2).sum(axis) / squares.clip(min=eps * eps).sqrt()


def _last_axes(op: str, x: Tensor, shape: Size) -> tuple[int, ...]:
    sizes = list(shape) if isinstance(shape, Sequence) else [shape]
    if x.shape[-len(sizes) :] != sizes:
        raise ValueError(f"{op}: expected a shape that ends in {sizes}, but got {x.shape}.")
    return tuple(range(x.ndim - len(sizes), x.ndim))


def _track(running: Tensor, batch: Tensor, momentum: float) -> None:
    running.copy_((running * momentum + batch * (1 - momentum)).astype(running.dtype))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        x = x * like(weight, x)
    return x if bias is None else x + like(bias, x)


def _affine_by_channel(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, data_format: str
) -> Tensor:
    weight, bias = (None if p is None else per_channel(p, x, data_format) for p in (weight, bias))
    return _affine(x, weight, bias)
