"""Sliding windows over the axes after batch and channel: what convolution and pooling share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.activations import where_positive
from sot_notebook.engine.ops.table import Array, Shape, primitive


@dataclass(frozen=True, slots=True)
class Window:
    """Each field has one entry per spatial axis."""

    size: Shape
    stride: Shape
    dilation: Shape

    @property
    def reach(self) -> Shape:
        """How many elements it spans, gaps included."""
        return tuple(
            gap * (size - 1) + 1 for size, gap in zip(self.size, self.dilation, strict=True)
        )

    def positions(self, space: Shape) -> Shape:
        """How many times it fits along each axis."""
        axes = zip(space, self.reach, self.stride, strict=True)
        return tuple((length - reach) // stride + 1 for length, reach, stride in axes)

    def taps(self, space: Shape) -> Iterator[tuple[slice, ...]]:
        """For each element of the window, the elements that it passes over."""
        for offsets in np.ndindex(*self.size):
            axes = zip(offsets, self.dilation, self.stride, self.positions(space), strict=True)
            yield tuple(
                slice(offset * gap, offset * gap + stride * (count - 1) + 1, stride)
                for offset, gap, stride, count in axes
            )


@primitive("gather", widens=False)
def unfold(x: Array, *, window: Window) -> Array:
    """From [batch, channel, *space] to [batch, channel, element of the window, *positions]."""
    space = x.shape[2:]
    result = np.empty((*x.shape[:2], math.prod(window.size), *window.positions(space)), x.dtype)
    for element, tap in enumerate(window.taps(space)):
        result[:, :, element] = x[(..., *tap)]
    return result


@unfold.derivative("x")
def unfold_grad(grad: Tensor, x_shape: Shape, window: Window) -> Tensor:
    return fold(grad, window=window, space=x_shape[2:])


@primitive("gather")
def fold(x: Array, *, window: Window, space: Shape) -> Array:
    """Add each element back to where `unfold` would take it from."""
    result: Array = np.zeros((*x.shape[:2], *space), x.dtype)
    for element, tap in enumerate(window.taps(space)):
        result[(..., *tap)] += x[:, :, element]
    return result


@fold.derivative("x")
def fold_grad(grad: Tensor, window: Window) -> Tensor:
    return unfold(grad, window=window)


@primitive("reduction")
def first_max(x: Array, *, axis: int) -> Array:
    """A maximum that keeps its axis, and whose gradient all goes to the first of equal elements."""
    return np.maximum.reduce(x, axis, keepdims=True)


@first_max.derivative("x")
def first_max_grad(grad: Tensor, x: Tensor, out: Tensor, axis: int) -> Tensor:
    return where_positive(grad, first_true((x == out) | x.isnan(), axis=axis))


@primitive("scan")
def first_true(x: Array, *, axis: int) -> Array:
    """Clear all but the first set element along `axis`."""
    result = x.copy()
    rows = np.moveaxis(result, axis, 0)
    seen = rows[0].copy()
    for row in rows[1:]:
        row &= ~seen
        seen |= row
    return result
