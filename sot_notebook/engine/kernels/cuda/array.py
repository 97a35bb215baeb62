"""A strided view of device memory, and the arithmetic of strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot_notebook.engine.kernels.cuda.memory import Buffer
from sot_notebook.engine.kernels.cuda.runtime import Flat, device_function
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.ops.table import Shape


class DeviceArray:
    """What a tensor on the GPU holds in place of a NumPy array. Strides count elements."""

    __slots__ = ("buffer", "element", "offset", "shape", "size", "strides")
    # With these, NumPy refuses it where it would otherwise make an array of one object.
    __array_ufunc__ = None

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        raise TypeError("NumPy cannot read a tensor that is on the GPU")

    def __init__(
        self, buffer: Buffer, element: DType, shape: Shape, strides: Shape, offset: int
    ) -> None:
        self.buffer = buffer
        self.element = element
        self.shape = shape
        self.strides = strides
        self.offset = offset
        self.size = math.prod(shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def data(self) -> Flat:
        """For a kernel. It is this array's only for as long as this array is alive."""
        return self.buffer.data

    @property
    def is_dense(self) -> bool:
        """Whether its elements are the first of `data`, in order."""
        return self.size == 0 or walks(self)[1] == [(0, 1)]

    def view(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> DeviceArray:
        return DeviceArray(
            self.buffer, self.element, tuple(shape), tuple(strides), self.offset + skip
        )

    def permuted(self, axes: Sequence[int]) -> DeviceArray:
        """With these axes in this order. Along any that is left out, the first element."""
        return self.view([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def broadcast(self, shape: Shape) -> DeviceArray:
        if shape == self.shape:
            return self
        extra = len(shape) - self.ndim
        pairs = zip(self.shape, shape[extra:], strict=False)
        if extra < 0 or min(shape) < 0 or any(own not in (1, size) for own, size in pairs):
            raise ValueError(f"cannot broadcast shape {list(self.shape)} to {list(shape)}")
        own = zip(self.shape, self.strides, strict=True)
        return self.view(shape, [0] * extra + [0 if size == 1 else step for size, step in own])


def empty(shape: Sequence[int], dtype: DType) -> DeviceArray:
    if min(shape, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    buffer = Buffer(math.prod(shape), dtype)
    return DeviceArray(buffer, dtype, tuple(shape), dense_strides(shape), 0)


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def walks(*arrays: DeviceArray) -> tuple[Shape, list[Shape]]:
    """How to visit arrays of one shape together, with as few axes as will do, and one at least.

    Gives the merged shape and each array's walk: its offset, then its stride along each axis.
    """
    sizes: list[int] = []
    steps: list[Shape] = []
    strides_by_axis = zip(*[array.strides for array in arrays], strict=True)
    for size, strides in zip(arrays[0].shape, strides_by_axis, strict=True):
        if size == 1:
            continue
        if sizes and steps[-1] == tuple([stride * size for stride in strides]):
            sizes[-1] *= size
            steps[-1] = strides
        else:
            sizes.append(size)
            steps.append(strides)
    if not sizes:
        return (1,), [(array.offset, 1) for array in arrays]
    return tuple(sizes), list(zip([array.offset for array in arrays], *steps, strict=True))


@device_function
def locate(index: int, shape: Shape, walk: Shape) -> int:
    """Where in `data` a walk's element number `index` is."""
    position = walk[0]
    for axis in range(len(shape) - 1, 0, -1):
        outer = index // shape[axis]
        position += (index - outer * shape[axis]) * walk[axis + 1]
        index = outer
    return position + index * walk[1]
