"""Losses."""

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name, axis_of
from sot_notebook.engine.nn.arguments import one_of
from sot_notebook.engine.nn.functional.activation import log_softmax, relu, softplus
from sot_notebook.engine.nn.functional.common import label_smooth
from sot_notebook.engine.ops import labels
from sot_notebook.engine.ops.activations import where_positive


@graph_op
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: Name = None,
) -> Tensor:
    """Classes lie along `axis`. With a negative `ignore_index`, a mean counts ignored rows too."""
    rows, shape = _rows("cross_entropy", input, axis)
    if soft_label or label_smoothing:
        kept = None
        if label.dtype.is_floating:
            target, _ = _rows("cross_entropy", label, axis)
        else:
            flat = _flat_labels("cross_entropy", label, input, shape, axis)
            target = labels.one_hot(flat, classes=rows.shape[1], ignored=ignore_index)
            kept = flat != ignore_index
        target = label_smooth(target.astype(rows.dtype), epsilon=label_smoothing)
        losses = -(target * (log_softmax(rows) if use_softmax else rows.log())).sum(1)
        if kept is not None:
            losses, target = where_positive(losses, kept), where_positive(target, kept[:, None])
        shares = None if weight is None else (target * weight).sum(1)
        shape.insert(axis % input.ndim, 1)
    else:
        flat = _flat_labels("cross_entropy", label, input, shape, axis)
        if use_softmax:
            losses = labels.cross_entropy_with_softmax(rows, flat, ignored=ignore_index)
        else:
            losses = labels.nll_loss(rows.log(), flat, ignored=ignore_index)
        kept = flat != ignore_index if ignore_index >= 0 else None
        shares = None if weight is None else _class_weights(weight, flat, ignore_index)
        shape = label.shape
    return _reduce_rows(losses, shares, kept if ignore_index >= 0 else None, reduction, shape)


@graph_op
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: Name = None,
) -> Tensor:
    """`input` holds log-probabilities, with classes along axis 1."""
    rows, shape = _rows("nll_loss", input, 1)
    flat = _flat_labels("nll_loss", label, input, shape, 1)
    losses = labels.nll_loss(rows, flat, ignored=ignore_index)
    shares = None if weight is None else _class_weights(weight, flat, ignore_index)
    return _reduce_rows(losses, shares, flat != ignore_index, reduction, shape)


@graph_op
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return (input - label).square()


@graph_op
def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: Name = None) -> Tensor:
    return _reduce(square_error_cost(input, label), reduction)


@graph_op
def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean", name: Name = None) -> Tensor:
    return _reduce((input - label).abs(), reduction)


@graph_op
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: Name = None,
) -> Tensor:
    error = input - label
    near = error.clip(-delta, delta)
    huber = near * (error - near * 0.5)
    return _reduce(huber if is_huber else huber / delta, reduction)


@graph_op
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: Name = None,
) -> Tensor:
    """`input` holds probabilities. A certain and wrong one costs 100."""
    _same_shape("binary_cross_entropy", input, label)
    losses = -(label * _log_probability(input) + (1 - label) * _log_probability(1 - input))
    return _reduce(losses if weight is None else losses * weight, reduction)


@graph_op
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: Name = None,
) -> Tensor:
    _same_shape("binary_cross_entropy_with_logits", logit, label)
    positive = label if pos_weight is None else label * pos_weight
    losses = positive * softplus(-logit) + (1 - label) * softplus(logit)
    return _reduce(losses if weight is None else losses * weight, reduction)


@graph_op
def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: Name = None,
) -> Tensor:
    """`input` holds log-probabilities, and `label` probabilities unless `log_target`."""
    if log_target:
        losses = label.exp() * (label - input)
    else:
        logarithm = paddle.where(label > 0, label, label.new_ones(label.shape)).log()
        losses = where_positive(label * (logarithm - input), label)
    if reduction == "batchmean":
        return losses.sum() / input.shape[0]
    return _reduce(losses, reduction)


@graph_op
def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: Name = None,
) -> Tensor:
    return _reduce(relu((other - input) * label + margin), reduction)


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    if one_of("reduction", reduction, ("mean", "sum", "none")) == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def _reduce_rows(
    losses: Tensor, shares: Tensor | None, kept: Tensor | None, reduction: str, shape: list[int]
) -> Tensor:
    """A mean is over the rows' weights if they have any, else over the rows that are `kept`."""
    if shares is not None:
        losses = losses * shares
    counts = kept if shares is None else shares
    if reduction != "mean" or counts is None:
        return _reduce(losses.reshape(shape) if reduction == "none" else losses, reduction)
    total = counts.astype(losses.dtype).sum()
    return losses.sum() / paddle.where(total == 0, total.new_ones(total.shape), total)


def _rows(op: str, x: Tensor, axis: int) -> tuple[Tensor, list[int]]:
    """`x` as a matrix with `axis` across, and the shape that its rows came from."""
    if axis_of(op, x, axis) != x.ndim - 1:
        x = paddle.moveaxis(x, axis, -1)
    *shape, classes = x.shape
    return (x if x.ndim == 2 else x.reshape([-1, classes])), shape


def _flat_labels(op: str, label: Tensor, input: Tensor, shape: list[int], axis: int) -> Tensor:
    axis %= input.ndim
    if label.shape != shape and label.shape != [*shape[:axis], 1, *shape[axis:]]:
        raise ValueError(
            f"{op}: input has shape {input.shape} with classes along axis {axis}, so label must "
            f"have shape {shape}, but it has {label.shape}."
        )
    return label if label.ndim == 1 else label.reshape([-1])


def _class_weights(weight: Tensor, flat: Tensor, ignored: int) -> Tensor:
    kept = flat != ignored
    return where_positive(labels.embedding(weight, where_positive(flat, kept)), kept)


def _log_probability(p: Tensor) -> Tensor:
    """At least -100, and with no Inf in between. Outside [0, 1] it is NaN."""
    return paddle.where(p == 0, paddle.full_like(p, -100), (p + (p == 0).astype(p.dtype)).log())


def _same_shape(op: str, input: Tensor, label: Tensor) -> None:
    if input.shape != label.shape:
        raise ValueError(f"{op}: the input has shape {input.shape}, but label has {label.shape}.")
