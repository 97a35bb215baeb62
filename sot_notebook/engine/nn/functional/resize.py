"""Padding and interpolation."""

from collections.abc import Sequence

import sot_notebook.engine as paddle
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.nn.arguments import Size, one_of, per_axis
from sot_notebook.engine.nn.functional.layout import Margins, as_format, channels_first
from sot_notebook.engine.ops.indexing import gather
from sot_notebook.engine.ops.views import embed

_DEFAULT_FORMATS = {3: "NCL", 4: "NCHW", 5: "NCDHW"}
_pad_constant = embed.named("pad")
_pad_copies = gather.named("pad3d")


@graph_op
def pad(
    x: Tensor,
    pad: Sequence[int],
    mode: str = "constant",
    value: float = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: Name = None,
) -> Tensor:
    """`pad` has two numbers an axis: for all axes from the first, or for some from the last."""
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(f"pad: {list(pad)} is not two numbers an axis for shape {x.shape}.")
    pairs = [(int(before), int(after)) for before, after in zip(pad[::2], pad[1::2], strict=True)]
    if len(pairs) != x.ndim or not pad_from_left_axis:
        pairs.reverse()
    if len(pairs) == x.ndim - 2 and data_format is not None and data_format.endswith("C"):
        pairs.append((0, 0))
    return pad_last_axes(x, pairs, mode, value)


def pad_last_axes(x: Tensor, margins: Margins, mode: str = "constant", value: float = 0) -> Tensor:
    one_of("mode", mode, ("constant", "reflect", "replicate", "circular"))
    if any(amount < 0 for pair in margins for amount in pair):
        raise ValueError(f"Padding cannot be negative, but got {margins}.")
    margins = [(0, 0)] * (x.ndim - len(margins)) + margins
    if mode == "constant" and any(map(any, margins)):
        axes = list(zip(x.shape, margins, strict=True))
        shape = tuple(before + size + after for size, (before, after) in axes)
        region = tuple(slice(before, before + size) for size, (before, _) in axes)
        return _pad_constant(x, shape=shape, region=(*region, ...), fill=value)
    for axis, (before, after) in enumerate(margins):
        if before or after:
            x = _pad_copies(x, _sources(x, axis, before, after, mode), axis=axis)
    return x


def _sources(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[axis]
    positions = paddle.arange(-before, size + after, device=x.place)
    if mode == "replicate":
        return positions.clip(0, size - 1)
    if mode == "circular":
        return positions % size
    if max(before, after) >= size:
        raise ValueError(f"Cannot reflect {max(before, after)} elements of an axis of {size}.")
    return size - 1 - (size - 1 - positions.abs()).abs()


@graph_op
def interpolate(
    x: Tensor,
    size: Size | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    *,
    name: Name = None,
) -> Tensor:
    """Resize the spatial axes, to `size` or by `scale_factor`."""
    mode = one_of("mode", mode.lower(), ("nearest", "linear", "bilinear", "trilinear"))
    if mode == "nearest" and align_corners:
        raise ValueError("interpolate: align_corners has no meaning in 'nearest' mode.")
    data_format = (data_format or _DEFAULT_FORMATS.get(x.ndim, "NCHW")).replace("NCW", "NCL")
    x = channels_first("interpolate", x, data_format)
    for axis, (count, step) in enumerate(_samples(x.shape[2:], size, scale_factor), start=2):
        last, index = x.shape[axis] - 1, paddle.arange(count, dtype="float64", device=x.place)
        if align_corners:
            position = index * (last / max(count - 1, 1))
        elif mode == "nearest" or align_mode == 1:
            position = index * step
        else:
            position = (index + 0.5) * step - 0.5
        x = _sample(x, axis, position.clip(0, last), blend=mode != "nearest")
    return as_format(x, data_format)


def _samples(
    space: list[int], size: Size | None, factor: float | Sequence[float] | None
) -> list[tuple[int, float]]:
    """For each axis, how many samples to take and how far apart."""
    if size is not None:
        sizes = per_axis("size", size, len(space))
        return [(new, old / new) for old, new in zip(space, sizes, strict=True)]
    factors = factor if isinstance(factor, Sequence) else [factor or 0] * len(space)
    if len(factors) != len(space) or min(factors) <= 0:
        raise ValueError(f"interpolate needs a size or a positive scale_factor, but got {factor}.")
    return [(int(old * by), 1 / by) for old, by in zip(space, factors, strict=True)]


def _sample(x: Tensor, axis: int, position: Tensor, blend: bool) -> Tensor:
    below = position.astype("int64")
    lower = gather(x, below, axis=axis)
    if not blend:
        return lower
    upper = gather(x, (below + 1).clip(0, x.shape[axis] - 1), axis=axis)
    share = (position - position.floor()).astype(x.dtype).reshape([-1] + [1] * (x.ndim - 1 - axis))
    return lower * (1 - share) + upper * share
