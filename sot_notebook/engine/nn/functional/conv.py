"""Convolutions, as a matrix product with the unfolded input."""

import math

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.nn.arguments import Size, per_axis
from sot_notebook.engine.nn.functional import layout
from sot_notebook.engine.nn.functional.common import like
from sot_notebook.engine.nn.functional.layout import Padding
from sot_notebook.engine.nn.functional.resize import pad_last_axes
from sot_notebook.engine.ops import windows
from sot_notebook.engine.ops.matmul import matmul

_product = matmul.named("conv2d")
_transposed_product = matmul.named("conv2d_transpose")


@graph_op
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: Name = None,
) -> Tensor:
    return convolve(x, weight, bias, stride, padding, dilation, groups, data_format)


@graph_op
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Padding = 0,
    dilation: Size = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    return convolve(x, weight, bias, stride, padding, dilation, groups, data_format)


@graph_op
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Size,
    padding: Padding,
    dilation: Size,
    groups: int,
    data_format: str,
    padding_mode: str = "constant",
) -> Tensor:
    """`weight` is [out channels, in channels / groups, *kernel]."""
    op = f"conv{len(data_format) - 2}d"
    x = layout.channels_first(op, x, data_format)
    if weight.ndim != x.ndim or x.shape[1] != weight.shape[1] * groups or weight.shape[0] % groups:
        raise _mismatch(op, x, weight, groups)
    window = _window(weight, stride, dilation)
    x = pad_last_axes(x, layout.margins(padding, x.shape[2:], window, data_format), padding_mode)
    layout.require_fit(op, x, window)
    patches = windows.unfold(x, window=window)
    batch, positions, patch = x.shape[0], patches.shape[3:], math.prod(weight.shape[1:])
    out = _product(
        weight.reshape([groups, -1, patch]),
        patches.reshape([batch, groups, patch, math.prod(positions)]),
        transpose_x=False,
        transpose_y=False,
    )
    return _finish(out.reshape([batch, weight.shape[0], *positions]), bias, data_format)


@graph_op
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Size = 1,
    padding: Padding = 0,
    output_padding: Size = 0,
    dilation: Size = 1,
    groups: int = 1,
    *,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    """`weight` is [in channels, out channels / groups, *kernel]."""
    x = layout.channels_first("conv2d_transpose", x, data_format)
    if weight.ndim != x.ndim or x.shape[1] != weight.shape[0] or x.shape[1] % groups:
        raise _mismatch("conv2d_transpose", x, weight, groups)
    window = _window(weight, stride, dilation)
    batch, channels, *space = x.shape
    patches = _transposed_product(
        weight.reshape([groups, channels // groups, -1]),
        x.reshape([batch, groups, channels // groups, math.prod(space)]),
        transpose_x=True,
        transpose_y=False,
    ).reshape([batch, weight.shape[1] * groups, math.prod(window.size), *space])
    axes = zip(space, window.stride, window.reach, strict=True)
    covered = tuple((count - 1) * step + reach for count, step, reach in axes)
    out = windows.fold(patches, window=window, space=covered)
    extra = layout.margins(output_padding, space, window, data_format)
    out = pad_last_axes(out, [(0, after) for _, after in extra])
    (top, bottom), (left, right) = layout.margins(padding, space, window, data_format)
    out = out[:, :, top : out.shape[2] - bottom, left : out.shape[3] - right]
    return _finish(out, bias, data_format)


def _window(weight: Tensor, stride: Size, dilation: Size) -> windows.Window:
    axes = weight.ndim - 2
    return windows.Window(
        tuple(weight.shape[2:]),
        per_axis("stride", stride, axes),
        per_axis("dilation", dilation, axes),
    )


def _finish(out: Tensor, bias: Tensor | None, data_format: str) -> Tensor:
    out = layout.as_format(out, data_format)
    return out if bias is None else out + layout.per_channel(like(bias, out), out, data_format)


def _mismatch(op: str, x: Tensor, weight: Tensor, groups: int) -> ValueError:
    return ValueError(
        f"{op}: x has {x.shape[1]} channels, which does not suit a weight of shape "
        f"{weight.shape} with groups={groups}."
    )
