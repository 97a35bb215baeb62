"""Rearranging, repeating, joining and splitting."""

import builtins
import itertools
import math
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.functions.arguments import (
    Axes,
    Integers,
    Name,
    axes_of,
    axis_of,
    integers,
    method,
)
from sot_notebook.engine.ops import views
from sot_notebook.engine.ops.views import along

_flatten = views.reshape.named("flatten")
_squeeze = views.reshape.named("squeeze")
_unsqueeze = views.reshape.named("unsqueeze")
_split = views.slice_.named("split")
_unbind = views.slice_.named("unbind")
_flip = views.slice_.named("flip")
_stack = views.concat.named("stack")
_tile = views.expand.named("tile")


@method
def reshape(x: Tensor, shape: Integers, *more: SupportsIndex, name: Name = None) -> Tensor:
    """In `shape`, -1 is worked out from the rest and 0 copies that axis of `x`."""
    sizes = integers(shape, *more)
    if 0 in sizes and x.size:
        old = x.shape
        sizes = tuple(
            old[i] if size == 0 and i < len(old) else size for i, size in enumerate(sizes)
        )
    return views.reshape(x, shape=sizes)


@method
def view(x: Tensor, shape_or_dtype: Integers, *more: SupportsIndex, name: Name = None) -> Tensor:
    return reshape(x, shape_or_dtype, *more)


@method
def contiguous(x: Tensor) -> Tensor:
    """`x` itself: every op takes any layout."""
    return x


@method
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: Name = None) -> Tensor:
    start, stop = axis_of("flatten", x, start_axis), axis_of("flatten", x, stop_axis) + 1
    if start >= stop:
        raise ValueError(f"flatten({describe(x)}): axis {start_axis} comes after {stop_axis}")
    old = x.shape
    return _flatten(x, shape=(*old[:start], math.prod(old[start:stop]), *old[stop:]))


@method
def unflatten(x: Tensor, axis: int, shape: Integers, name: Name = None) -> Tensor:
    axis = axis_of("unflatten", x, axis)
    return views.reshape(x, shape=(*x.shape[:axis], *integers(shape), *x.shape[axis + 1 :]))


@method
def squeeze(x: Tensor, axis: Axes = None, name: Name = None) -> Tensor:
    axes = axes_of("squeeze", x, axis)
    kept = [size for position, size in enumerate(x.shape) if size != 1 or position not in axes]
    return _squeeze(x, shape=tuple(kept))


@method
def unsqueeze(x: Tensor, axis: Integers, name: Name = None) -> Tensor:
    sizes = x.shape
    for added, position in enumerate(integers(axis), 1):
        sizes.insert(axis_of("unsqueeze", x, position, added), 1)
    return _unsqueeze(x, shape=tuple(sizes))


@method
def transpose(x: Tensor, perm: Integers, *more: SupportsIndex, name: Name = None) -> Tensor:
    """Order the axes as in `perm`, or, given two integers, swap those."""
    given = [axis_of("transpose", x, axis) for axis in integers(perm, *more)]
    order = given
    if len(more) == 1:
        order = list(range(x.ndim))
        order[given[0]], order[given[1]] = given[1], given[0]
    return views.transpose(x, perm=tuple(order))


@method
def permute(input: Tensor, dims: Integers, *more: SupportsIndex) -> Tensor:
    return transpose(input, integers(dims, *more))


@method
def t(input: Tensor, name: Name = None) -> Tensor:
    if input.ndim > 2:
        raise ValueError(f"t({describe(input)}): there are more than two axes. Use transpose")
    return _reversed_axes(input)


def _reversed_axes(x: Tensor) -> Tensor:
    return views.transpose(x, perm=tuple(reversed(range(x.ndim))))


@method
def moveaxis(x: Tensor, source: Integers, destination: Integers, name: Name = None) -> Tensor:
    sources = [axis_of("moveaxis", x, axis) for axis in integers(source)]
    places = [axis_of("moveaxis", x, axis) for axis in integers(destination)]
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: {len(sources)} sources but {len(places)} destinations")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


@method
def expand(x: Tensor, shape: Integers, *more: SupportsIndex, name: Name = None) -> Tensor:
    """A broadcast copy. In `shape`, -1 keeps that axis of `x`."""
    sizes = list(integers(shape, *more))
    for back in range(1, min(x.ndim, len(sizes)) + 1):
        if sizes[-back] == -1:
            sizes[-back] = x.shape[-back]
    return views.expand(x, shape=tuple(sizes))


@method
def expand_as(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    return expand(x, y.shape)


@method
def broadcast_to(x: Tensor, shape: Integers, name: Name = None) -> Tensor:
    return expand(x, shape)


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    return list(np.broadcast_shapes(x_shape, y_shape))


@graph_op
def broadcast_tensors(input: Sequence[Tensor], name: Name = None) -> list[Tensor]:
    shape = np.broadcast_shapes(*[tensor.shape for tensor in input])
    return [expand(tensor, shape) for tensor in input]


@graph_op
def meshgrid(*args: Any, name: Name = None) -> list[Tensor]:
    lines = args[0] if len(args) == 1 and not isinstance(args[0], Tensor) else args
    trailing = range(len(lines) - 1, -1, -1)
    return broadcast_tensors(
        [reshape(line, [-1] + [1] * ones) for line, ones in zip(lines, trailing, strict=True)]
    )


@method
def tile(x: Tensor, repeat_times: Integers, name: Name = None) -> Tensor:
    repeats = integers(repeat_times)
    sizes = [1] * (len(repeats) - x.ndim) + x.shape
    pairs = list(zip([1] * (len(sizes) - len(repeats)) + list(repeats), sizes, strict=True))
    spaced = views.reshape(x, shape=tuple(n for size in sizes for n in (1, size)))
    tiled = _tile(spaced, shape=tuple(itertools.chain(*pairs)))
    return views.reshape(tiled, shape=tuple(map(math.prod, pairs)))


@method
def flip(x: Tensor, axis: Integers, name: Name = None) -> Tensor:
    axes = axes_of("flip", x, axis) if integers(axis) else ()
    steps = [builtins.slice(None, None, -1 if i in axes else 1) for i in range(x.ndim)]
    return _flip(x, region=(*steps, ...)).clone()


@method
def roll(x: Tensor, shifts: Integers, axis: Axes = None, name: Name = None) -> Tensor:
    if axis is None:
        return reshape(roll(flatten(x), shifts, 0), x.shape)
    if len(integers(shifts)) != len(integers(axis)):
        raise ValueError(f"roll: shifts {shifts} and axis {axis} differ in length")
    for shift, position in zip(integers(shifts), integers(axis), strict=True):
        size = x.shape[axis_of("roll", x, position)]
        head, tail = split(x, [-shift % max(size, 1), -1], position)
        x = concat([tail, head], position)
    return x


@method
def slice(input: Tensor, axes: Integers, starts: Integers, ends: Integers) -> Tensor:
    return strided_slice(input, axes, starts, ends, [1] * len(integers(axes)))


@method
def strided_slice(
    x: Tensor,
    axes: Integers,
    starts: Integers,
    ends: Integers,
    strides: Integers,
    name: Name = None,
) -> Tensor:
    region = [builtins.slice(None)] * x.ndim
    for axis, *bounds in zip(*map(integers, (axes, starts, ends, strides)), strict=True):
        region[axis_of("slice", x, axis)] = builtins.slice(*bounds)
    return views.slice_(x, region=(*region, ...))


@method
def diff(x: Tensor, n: int = 1, axis: int = -1, *, name: Name = None) -> Tensor:
    for _ in range(n):
        size = x.shape[axis_of("diff", x, axis)]
        x = slice(x, axis, 1, size) - slice(x, axis, 0, -1)
    return x


def _joinable(action: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    listed = list(tensors)
    if not listed or not all(isinstance(tensor, Tensor) for tensor in listed):
        raise TypeError(f"{action} needs a list of one or more tensors")
    return listed


@graph_op
def concat(x: Sequence[Tensor], axis: SupportsIndex = 0, name: Name = None) -> Tensor:
    parts = _joinable("concat", x)
    position = axis_of("concat", parts[0], axis)
    if not parts[0].ndim or any(part.ndim != parts[0].ndim for part in parts):
        raise ValueError(f"concat({', '.join(map(describe, parts))}): each needs the same axes")
    starts = tuple(itertools.accumulate([part.shape[position] for part in parts], initial=0))
    return views.concat(*parts, axis=position, starts=starts)


@graph_op
def stack(x: Sequence[Tensor], axis: int = 0, name: Name = None) -> Tensor:
    parts = _joinable("stack", x)
    axis = axis_of("stack", parts[0], axis, extra=1)
    if any(part.shape != parts[0].shape for part in parts):
        raise ValueError(f"stack({', '.join(map(describe, parts))}): the shapes differ")
    lifted = [unsqueeze(part, axis) for part in parts]
    return _stack(*lifted, axis=axis, starts=tuple(range(len(parts) + 1)))


@method
def split(x: Tensor, num_or_sections: Integers, axis: int = 0, name: Name = None) -> list[Tensor]:
    """Into that many equal parts, or parts of those sizes, where one -1 takes the rest."""
    axis = axis_of("split", x, axis)
    total = x.shape[axis]
    given = integers(num_or_sections)
    if isinstance(num_or_sections, Sequence) or getattr(num_or_sections, "ndim", False):
        sizes = [total - sum(given) - 1 if size == -1 else size for size in given]
    else:
        sizes = [total // max(given[0], 1)] * given[0]
    if sum(sizes) != total or min(sizes, default=-1) < 0:
        raise ValueError(
            f"split({describe(x)}): axis {axis} has size {total}, unfit for {num_or_sections}"
        )
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [_split(x, region=along(axis, builtins.slice(*bound))) for bound in bounds]


@method
def chunk(x: Tensor, chunks: int, axis: int = 0, name: Name = None) -> list[Tensor]:
    return split(x, chunks, axis)


@method
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    axis = axis_of("unbind", input, axis)
    return [_unbind(input, region=along(axis, index)) for index in range(input.shape[axis])]


@method
def unstack(x: Tensor, axis: int = 0) -> list[Tensor]:
    return unbind(x, axis)


Tensor.T = property(graph_op(_reversed_axes))  # type: ignore[assignment]
Tensor.mT = property(graph_op(lambda x: transpose(x, -2, -1)))  # type: ignore[assignment]
