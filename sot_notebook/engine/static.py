"""`paddle.static`: only `InputSpec`, which dynamic programs use too."""

from collections.abc import Sequence
from typing import Any

from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.ops.dtypes import DTypeLike, as_dtype
from sot_notebook.engine.surface import publish

__all__ = ["InputSpec"]


class InputSpec:
    """Describes an input of a model. A size of None or -1 may vary, and reads as -1."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: Name = None,
        stop_gradient: bool = False,
    ) -> None:
        sizes = isinstance(shape, list | tuple) and [-1 if each is None else each for each in shape]
        if sizes is False or any(type(size) is not int or size < -1 for size in sizes):
            raise ValueError(f"InputSpec: shape must be a list of sizes and Nones, not {shape!r}")
        self.shape: tuple[int, ...] = tuple(sizes)
        self.dtype = as_dtype(dtype)
        self.name = name
        self.stop_gradient = stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Any, name: Name = None) -> "InputSpec":
        return cls(tensor.shape, tensor.dtype, name or tensor.name)

    @classmethod
    def from_numpy(cls, ndarray: Any, name: Name = None) -> "InputSpec":
        return cls(ndarray.shape, ndarray.dtype, name)

    def __repr__(self) -> str:
        return (
            f"InputSpec(shape={self.shape}, dtype={self.dtype!r}, name={self.name}, "
            f"stop_gradient={self.stop_gradient})"
        )


publish(__name__)
