"""Where a tensor's channels are, and how its spatial axes are padded."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.arguments import one_of
from sot_notebook.engine.ops.windows import Window

Padding: TypeAlias = str | int | Sequence[int] | Sequence[Sequence[int]]
Margins: TypeAlias = list[tuple[int, int]]
"""How much to add before and after each axis."""

_FORMATS = ("NC", "NCL", "NLC", "NCHW", "NHWC", "NCDHW", "NDHWC")


def channel_axis(x: Tensor, data_format: str) -> int:
    return 1 if one_of("data_format", data_format, _FORMATS)[1] == "C" else x.ndim - 1


def channels_first(op: str, x: Tensor, data_format: str) -> Tensor:
    """`x` as [batch, channel, *space], once it is known to have the axes of `data_format`."""
    axis = channel_axis(x, data_format)
    if x.ndim != len(data_format):
        raise ValueError(f"{op}: expected the axes {data_format}, but x has shape {x.shape}.")
    return x if axis == 1 else x.transpose([0, axis, *range(1, axis)])


def as_format(x: Tensor, data_format: str) -> Tensor:
    """Undo `channels_first`."""
    return x if data_format[1] == "C" else x.transpose([0, *range(2, x.ndim), 1])


def per_channel(vector: Tensor, x: Tensor, data_format: str) -> Tensor:
    """`vector` shaped to broadcast along the channels of `x`."""
    axis = channel_axis(x, data_format)
    if x.ndim < 2 or vector.shape != [x.shape[axis]]:
        raise ValueError(
            f"Expected one value for each channel (axis {axis}) of a tensor of shape {x.shape}, "
            f"but got shape {vector.shape}."
        )
    return vector.reshape([-1] + [1] * (x.ndim - 1 - axis))


def margins(padding: Padding, space: Sequence[int], window: Window, data_format: str) -> Margins:
    """Any of Paddle's spellings of a convolution's or a pool's padding, per spatial axis."""
    axes = len(space)
    if isinstance(padding, str):
        if one_of("padding", padding.upper(), ("SAME", "VALID")) == "VALID":
            return [(0, 0)] * axes
        return [_same(*axis) for axis in zip(space, window.reach, window.stride, strict=True)]
    if not isinstance(padding, Sequence):
        return [(padding, padding)] * axes
    flat: list[Any] = [
        n for item in padding for n in (item if isinstance(item, Sequence) else [item])
    ]
    if len(flat) == axes:
        return [(n, n) for n in flat]
    pairs = list(zip(flat[::2], flat[1::2], strict=False))
    if len(flat) == 2 * axes:
        return pairs
    if len(flat) == 2 * axes + 4 and pairs[0] == pairs[data_format.index("C")] == (0, 0):
        return pairs[2:] if data_format[1] == "C" else pairs[1:-1]
    raise ValueError(f"padding={padding!r} does not describe {axes} spatial axes.")


def require_fit(op: str, padded: Tensor, window: Window) -> None:
    if min(window.positions(tuple(padded.shape[2:]))) < 1:
        raise ValueError(
            f"{op}: a window of {list(window.reach)} does not fit in the padded input's "
            f"{padded.shape[2:]}."
        )


def _same(length: int, reach: int, stride: int) -> tuple[int, int]:
    total = max((length - 1) // stride * stride + reach - length, 0)
    return total // 2, total - total // 2
