"""Ops that take no tensor: filling, counting, loading from the host, and random draws."""

from functools import cache
from typing import TypeAlias

import numpy as np

from sot_notebook.engine.core.devices import CPU, Device, as_place
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.dtypes import DType, float64
from sot_notebook.engine.ops.table import Array, Op, Shape, primitive

Key: TypeAlias = tuple[int, int]
"""The seed and the number of draws before this one. It makes a draw a pure function."""


@primitive("creation")
def full(*, shape: Shape, value: float, dtype: DType) -> Array:
    result = np.empty(shape, dtype.numpy)
    result[...] = value
    return result


def constant(value: float, dtype: DType) -> Tensor:
    """A number as a tensor with no axes."""
    return full(shape=(), value=value, dtype=dtype)


@primitive("creation")
def arange(*, start: float, step: float, count: int, dtype: DType) -> Array:
    return (start + step * np.arange(count)).astype(dtype.numpy, copy=False)


@primitive("creation")
def to_tensor(*, data: Array, dtype: DType) -> Array:
    return data.astype(dtype.numpy, order="C")


@primitive("random")
def uniform(*, shape: Shape, dtype: DType, key: Key) -> Array:
    """On [0, 1), in float32 or float64."""
    return np.random.default_rng(key).random(shape, _precision(dtype))


@primitive("random")
def gaussian(*, shape: Shape, dtype: DType, key: Key) -> Array:
    """Standard normal, in float32 or float64."""
    return np.random.default_rng(key).standard_normal(shape, _precision(dtype))


@primitive("random")
def randint(*, shape: Shape, low: int, high: int, key: Key) -> Array:
    return np.random.default_rng(key).integers(low, high, shape, np.int64)


def _precision(dtype: DType) -> type[np.float32 | np.float64]:
    return np.float64 if dtype is float64 else np.float32


def placed(op: Op, device: Device) -> Op:
    """An op that takes no tensor, set to make its result on `device`."""
    return op if as_place(device) is CPU else _on_gpu(op)


@cache
def _on_gpu(op: Op) -> Op:
    alias = op.named(op.name)
    alias.on_gpu = True
    return alias
