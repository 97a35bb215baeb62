"""The first values of parameters."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.nn.arguments import one_of
from sot_notebook.engine.nn.bookkeeping import bookkeeping
from sot_notebook.engine.surface import publish

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
]


@dataclass
class Initializer(ABC):
    """Called on a tensor, fills it in place."""

    name: Name = field(default=None, kw_only=True, repr=False)

    def __call__(self, param: Tensor, block: None = None) -> None:
        with bookkeeping():
            param.set_value(self.values(param.shape).astype(param.dtype))

    @abstractmethod
    def values(self, shape: list[int]) -> Tensor:
        """The values for a parameter of this shape."""


@dataclass
class Constant(Initializer):
    value: float = 0.0

    def values(self, shape: list[int]) -> Tensor:
        return paddle.full(shape, self.value, "float64")


@dataclass
class Assign(Initializer):
    """Copies an array, a list or a tensor."""

    value: Any

    def values(self, shape: list[int]) -> Tensor:
        return paddle.to_tensor(self.value, "float64").reshape(shape)


@dataclass
class Uniform(Initializer):
    low: float = -1.0
    high: float = 1.0

    def values(self, shape: list[int]) -> Tensor:
        return paddle.uniform(shape, "float32", self.low, self.high)


@dataclass
class Normal(Initializer):
    mean: float = 0.0
    std: float = 1.0

    def values(self, shape: list[int]) -> Tensor:
        return paddle.randn(shape, "float32") * self.std + self.mean


@dataclass
class TruncatedNormal(Initializer):
    """A normal distribution without what lies outside `[a, b]`."""

    mean: float = 0.0
    std: float = 1.0
    a: float = -2.0
    b: float = 2.0

    def values(self, shape: list[int]) -> Tensor:
        normal = NormalDist(self.mean, self.std)
        shares = paddle.uniform(shape, "float64", normal.cdf(self.a), normal.cdf(self.b))
        quantiles = np.vectorize(normal.inv_cdf, otypes=[float])
        inside = shares.clip(math.ulp(0), 1 - math.ulp(1))
        return paddle.to_tensor(quantiles(inside.numpy())).clip(self.a, self.b)


@dataclass
class _Xavier(Initializer):
    fan_in: float | None = None
    fan_out: float | None = None
    gain: float = 1.0

    def _std(self, shape: list[int]) -> float:
        fan_in, fan_out = _fans(shape)
        return self.gain * math.sqrt(2 / ((self.fan_in or fan_in) + (self.fan_out or fan_out)))


class XavierNormal(_Xavier):
    def values(self, shape: list[int]) -> Tensor:
        return Normal(std=self._std(shape)).values(shape)


class XavierUniform(_Xavier):
    def values(self, shape: list[int]) -> Tensor:
        return _uniform(self._std(shape), shape)


@dataclass
class _Kaiming(Initializer):
    fan_in: float | None = None
    negative_slope: float = 0.0
    nonlinearity: str = "relu"
    mode: str = "fan_in"

    def _std(self, shape: list[int]) -> float:
        one_of("mode", self.mode, ("fan_in", "fan_out"))
        fan = self.fan_in or _fans(shape)[self.mode == "fan_out"]
        return calculate_gain(self.nonlinearity, self.negative_slope) / math.sqrt(fan)


class KaimingNormal(_Kaiming):
    def values(self, shape: list[int]) -> Tensor:
        return Normal(std=self._std(shape)).values(shape)


class KaimingUniform(_Kaiming):
    def values(self, shape: list[int]) -> Tensor:
        return _uniform(self._std(shape), shape)


@dataclass
class Orthogonal(Initializer):
    """Orthonormal rows or columns, with every axis after the first taken as one."""

    gain: float = 1.0

    def values(self, shape: list[int]) -> Tensor:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes, but the shape is {shape}.")
        rows, columns = shape[0], math.prod(shape[1:])
        tall = paddle.randn([max(rows, columns), min(rows, columns)], "float64")
        q, r = np.linalg.qr(tall.numpy())
        # QR leaves each column's sign to the algorithm; fixing it makes the draw uniform.
        q *= np.sign(np.diag(r)) * self.gain
        return paddle.to_tensor(q if rows >= columns else q.T).reshape(shape)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance steady through a nonlinearity."""
    slope = 0.01 if param is None else param
    gains = {
        **dict.fromkeys(["linear", "conv1d", "conv2d", "conv2d_transpose", "sigmoid"], 1.0),
        "tanh": 5 / 3,
        "relu": math.sqrt(2),
        "leaky_relu": math.sqrt(2 / (1 + slope**2)),
        "selu": 3 / 4,
    }
    return gains[one_of("nonlinearity", nonlinearity, gains)]


def _uniform(std: float, shape: list[int]) -> Tensor:
    limit = math.sqrt(3) * std
    return Uniform(-limit, limit).values(shape)


def _fans(shape: list[int]) -> tuple[int, int]:
    """Inputs and outputs per unit. A matrix is [in, out], and a kernel [out, in, ...]."""
    if len(shape) <= 2:
        fan_in, fan_out = (shape[0], shape[-1]) if shape else (1, 1)
    else:
        window = math.prod(shape[2:])
        fan_in, fan_out = shape[1] * window, shape[0] * window
    return max(fan_in, 1), max(fan_out, 1)


publish(__name__)
