"""Element types, and the type that two operands have in common."""

from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

Kind: TypeAlias = Literal["bool", "integer", "floating"]


BY_NUMPY: dict[np.dtype[Any], "DType"] = {}


class DType:
    """An element type. There is one object per type, so `is` compares them."""

    __slots__ = ("is_floating", "is_half", "is_plain", "kind", "name", "numpy")

    def __init__(self, scalar: type, kind: Kind) -> None:
        self.numpy: np.dtype[Any] = np.dtype(scalar)
        self.name = self.numpy.name
        self.kind = kind
        self.is_floating = kind == "floating"
        self.is_half = self.is_floating and self.numpy.itemsize == 2
        self.is_plain = self.is_floating and not self.is_half
        """Whether ops can take it as it is, with no promotion or widening."""
        BY_NUMPY[self.numpy] = self

    def __repr__(self) -> str:
        return f"paddle.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


DTypeLike: TypeAlias = DType | str | type | np.dtype[Any]

bool_ = DType(np.bool_, "bool")
uint8 = DType(np.uint8, "integer")
int8 = DType(np.int8, "integer")
int16 = DType(np.int16, "integer")
int32 = DType(np.int32, "integer")
int64 = DType(np.int64, "integer")
float16 = DType(np.float16, "floating")
bfloat16 = DType(ml_dtypes.bfloat16, "floating")
float32 = DType(np.float32, "floating")
float64 = DType(np.float64, "floating")

_BY_NAME = {dtype.name: dtype for dtype in BY_NUMPY.values()}
_RANK = {"bool": 0, "integer": 1, "floating": 2}


def as_dtype(spelling: DTypeLike) -> DType:
    """The DType for a DType, a name such as `"float32"` or a NumPy type."""
    if isinstance(spelling, DType):
        return spelling
    if isinstance(spelling, str) and spelling in _BY_NAME:
        return _BY_NAME[spelling]
    try:
        return BY_NUMPY[np.dtype(spelling)]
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
        return max(first, second, key=lambda dtype: dtype.numpy.itemsize)
    return BY_NUMPY[np.promote_types(first.numpy, second.numpy)]


def outranks(first: DType, second: DType) -> bool:
    """Whether `first` is of a higher kind: floating above integer above bool."""
    return _RANK[first.kind] > _RANK[second.kind]


class Limits:
    """What `finfo` and `iinfo` return."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype.name
        self.bits = dtype.numpy.itemsize * 8
        self.min: float
        self.max: float
        if dtype.is_floating:
            floats = ml_dtypes.finfo(dtype.numpy)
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
