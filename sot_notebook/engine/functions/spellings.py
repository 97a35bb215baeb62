"""PyTorch's names that Paddle 3 also has, for what the engine does under Paddle's own."""

from typing import SupportsIndex

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.arguments import Integers, integers, method, renamed
from sot_notebook.engine.functions.creation import cast
from sot_notebook.engine.functions.elementwise import clip
from sot_notebook.engine.functions.shapes import concat, reshape, tile

cat = concat
clamp = clip
Tensor.clamp = clip  # type: ignore[attr-defined]


def _conversion(title: str, dtype: str) -> None:
    def convert(x: Tensor) -> Tensor:
        return cast(x, dtype)

    method(renamed(title, convert))


for _title, _dtype in {
    "bool": "bool",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}.items():
    _conversion(_title, _dtype)


@method
def repeat(input: Tensor, repeats: Integers, *more: SupportsIndex) -> Tensor:
    return tile(input, integers(repeats, *more))


@method
def view_as(x: Tensor, other: Tensor) -> Tensor:
    return reshape(x, other.shape)


@method
def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    x.stop_gradient = not requires_grad
    return x


def _requires_grad(x: Tensor) -> bool:
    return not x.stop_gradient


Tensor.requires_grad = property(_requires_grad, requires_grad_)  # type: ignore[attr-defined,arg-type]
