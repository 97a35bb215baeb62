"""Pooling, as a reduction of the unfolded input."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.nn.arguments import Size, per_axis
from sot_notebook.engine.nn.functional import layout
from sot_notebook.engine.nn.functional.layout import Margins, Padding
from sot_notebook.engine.nn.functional.resize import pad_last_axes
from sot_notebook.engine.ops.reductions import mean
from sot_notebook.engine.ops.windows import Window, first_max, unfold

OutputSize: TypeAlias = int | Sequence[int | None]
"""None keeps an axis as long as it is."""

_max = first_max.named("pool2d")
_mean = mean.named("pool2d")


@graph_op
def max_pool1d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: Name = None,
) -> Tensor | tuple[Tensor, Tensor]:
    return max_pool2d(x, kernel_size, stride, padding, return_mask, ceil_mode, "NCL")


@graph_op
def max_pool2d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """With `return_mask`, also where each maximum was, counted across its channel."""
    x = layout.channels_first("max_pool", x, data_format)
    window, _, margins = _geometry(x, kernel_size, stride, padding, ceil_mode, data_format)
    # Copies of the edge change no maximum, and unlike -Inf they alarm no checker.
    patches = _patches(x, window, margins, "replicate")
    out = layout.as_format(_max(patches, axis=2).squeeze(2), data_format)
    if not return_mask:
        return out
    places = paddle.arange(math.prod(x.shape[2:]), dtype="int32", device=x.place)
    places = places.reshape([1, 1, *x.shape[2:]])
    places = _patches(places, window, margins, "replicate").expand(patches.shape)
    mask = paddle.take_along_axis(places, patches.argmax(2, keepdim=True), 2)
    return out, layout.as_format(mask.squeeze(2), data_format)


@graph_op
def avg_pool1d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: Name = None,
) -> Tensor:
    return avg_pool2d(x, kernel_size, stride, padding, ceil_mode, exclusive, None, "NCL")


@graph_op
def avg_pool2d(
    x: Tensor,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    """With `exclusive`, the padding does not count towards the average."""
    x = layout.channels_first("avg_pool", x, data_format)
    window, asked, margins = _geometry(x, kernel_size, stride, padding, ceil_mode, data_format)
    out = _mean(_patches(x, window, margins), axes=(2,), keepdim=False)
    if any(map(any, margins)):
        counted = out.new_ones([1, 1, *x.shape[2:]])
        counted = pad_last_axes(counted, asked, value=0 if exclusive else 1)
        overhang = [(0, got[1] - wanted[1]) for got, wanted in zip(margins, asked, strict=True)]
        out = out / _mean(_patches(counted, window, overhang), axes=(2,), keepdim=False)
    if divisor_override is not None:
        out = out * (math.prod(window.size) / divisor_override)
    return layout.as_format(out, data_format)


@graph_op
def adaptive_avg_pool1d(x: Tensor, output_size: OutputSize, name: Name = None) -> Tensor:
    return adaptive_avg_pool2d(x, output_size, "NCL")


@graph_op
def adaptive_avg_pool2d(
    x: Tensor, output_size: OutputSize, data_format: str = "NCHW", name: Name = None
) -> Tensor:
    return _adapt(x, output_size, data_format, lambda v, axis: _mean(v, axes=(axis,), keepdim=True))


@graph_op
def adaptive_max_pool2d(x: Tensor, output_size: OutputSize, *, name: Name = None) -> Tensor:
    return _adapt(x, output_size, "NCHW", lambda v, axis: _max(v, axis=axis))


def _geometry(
    x: Tensor, size: Size, stride: Size | None, padding: Padding, ceil_mode: bool, data_format: str
) -> tuple[Window, Margins, Margins]:
    """The window, the padding asked for, and that padding with room for a last partial window."""
    space = x.shape[2:]
    sizes = per_axis("kernel_size", size, len(space))
    strides = sizes if stride is None else per_axis("stride", stride, len(space))
    window = Window(sizes, strides, (1,) * len(space))
    asked = layout.margins(padding, space, window, data_format)
    if not ceil_mode or isinstance(padding, str):
        return window, asked, asked
    margins = []
    for length, reach, step, (before, after) in zip(space, sizes, strides, asked, strict=True):
        overhang = (reach - before - length - after) % step
        starts_inside = length + after + overhang - reach < length
        margins.append((before, after + overhang * starts_inside))
    return window, asked, margins


def _patches(x: Tensor, window: Window, margins: Margins, mode: str = "constant") -> Tensor:
    padded = pad_last_axes(x, margins, mode)
    layout.require_fit("pool", padded, window)
    return unfold(padded, window=window)


def _adapt(
    x: Tensor, output_size: OutputSize, data_format: str, reduce: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """Reduce one axis at a time, over spans that cover it as evenly as they can."""
    x = layout.channels_first("adaptive_pool", x, data_format)
    if isinstance(output_size, Sequence):
        pairs = zip(output_size, x.shape[2:], strict=True)
        counts = per_axis("output_size", [n if n is not None else m for n, m in pairs], x.ndim - 2)
    else:
        counts = per_axis("output_size", output_size, x.ndim - 2)
    for axis in reversed(range(2, x.ndim)):
        length, count = x.shape[axis], counts[axis - 2]
        if length % count == 0:
            spans = x.reshape([*x.shape[:axis], count, length // count, *x.shape[axis + 1 :]])
            x = reduce(spans, axis + 1).squeeze(axis + 1)
        else:
            edges = [
                (n * length // count, math.ceil((n + 1) * length / count)) for n in range(count)
            ]
            parts = [x[(*[slice(None)] * axis, slice(*edge))] for edge in edges]
            x = paddle.concat([reduce(part, axis) for part in parts], axis)
    return layout.as_format(x, data_format)
