"""Element types, and the type that two operands have in common."""

from functools import cached_property
from importlib import import_module
from typing import Any, Literal, TypeAlias

import numpy as np

Kind: TypeAlias = Literal["bool", "integer", "floating"]

# Any, because NumPy's stubs give Any for most results, and a scalar where an array has no axes.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]


BY_NUMPY: dict[np.dtype[Any], "DType"] = {}
"""Holds the type of every array that came from a DType's `numpy`."""
_BY_NAME: dict[str, "DType"] = {}


class DType:
    """An element type. There is one object per type, so `is` compares them."""

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self.name = name
        self.kind = kind
        self.itemsize = itemsize
        self.is_floating = kind == "floating"
        self.is_half = self.is_floating and itemsize == 2
        self.is_plain = self.is_floating and not self.is_half
        """Whether ops can take it as it is, with no promotion or widening."""
        _BY_NAME[name] = self
        if name != "bfloat16":
            self.numpy = np.dtype(name)
            BY_NUMPY[self.numpy] = self

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """Only bfloat16 gets here. Importing ml_dtypes can take seconds, so it waits until now."""
        dtype: np.dtype[Any] = np.dtype(import_module("ml_dtypes").bfloat16)
        BY_NUMPY[dtype] = self
        return dtype

    def __repr__(self) -> str:
        return f"paddle.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


DTypeLike: TypeAlias = DType | str | type | np.dtype[Any]

bool_ = DType("bool", "bool", 1)
uint8 = DType("uint8", "integer", 1)
int8 = DType("int8", "integer", 1)
int16 = DType("int16", "integer", 2)
int32 = DType("int32", "integer", 4)
int64 = DType("int64", "integer", 8)
float16 = DType("float16", "floating", 2)
bfloat16 = DType("bfloat16", "floating", 2)
float32 = DType("float32", "floating", 4)
float64 = DType("float64", "floating", 8)

_RANK = {"bool": 0, "integer": 1, "floating": 2}


def as_dtype(spelling: DTypeLike) -> DType:
    """The DType for a DType, a name such as `"float32"` or a NumPy type."""
    if isinstance(spelling, DType):
        return spelling
    if isinstance(spelling, str) and spelling in _BY_NAME:
        return _BY_NAME[spelling]
    try:
        dtype = np.dtype(spelling)
        return BY_NUMPY.get(dtype) or _BY_NAME[dtype.name]
    except (KeyError, TypeError):
        raise TypeError(
            f"{spelling!r} is not a dtype of this engine, which has {', '.join(_BY_NAME)}"
        ) from None


def wider(first: DType, second: DType) -> DType:
    """The smallest type that holds both; across kinds, the one of the higher kind."""
    if first.kind != second.kind:
        return first if outranks(first, second) else second
    if first is not second and first.is_half and second.is_half:
        return float32
    if first.is_floating:
        return max(first, second, key=lambda dtype: dtype.itemsize)
    return BY_NUMPY[np.promote_types(first.numpy, second.numpy)]


def outranks(first: DType, second: DType) -> bool:
    """Whether `first` is of a higher kind: floating above integer above bool."""
    return _RANK[first.kind] > _RANK[second.kind]


class Limits:
    """What `finfo` and `iinfo` return."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype.name
        self.bits = dtype.itemsize * 8
        self.min: float
        self.max: float
        if dtype.is_floating:
            floats = (import_module("ml_dtypes") if dtype is bfloat16 else np).finfo(dtype.numpy)
            self.min, self.max = float(floats.min), float(floats.max)
            self.eps, self.resolution = float(floats.eps), float(floats.resolution)
            self.tiny = self.smallest_normal = float(floats.smallest_normal)
        else:
            integers = np.iinfo(dtype.numpy)
            self.min, self.max = integers.min, integers.max

    def __repr__(self) -> str:
        return f"Limits({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


def finfo(dtype: DTypeLike) -> Limits:
    return _limits(as_dtype(dtype), "floating")


def iinfo(dtype: DTypeLike) -> Limits:
    return _limits(as_dtype(dtype), "integer")


def _limits(dtype: DType, kind: Kind) -> Limits:
    if dtype.kind != kind:
        raise ValueError(f"{dtype.name} is not one of the {kind} types")
    return Limits(dtype)
