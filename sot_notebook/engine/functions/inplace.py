"""The methods that change a tensor: `add_`, `fill_`, `copy_`, `clear_gradient` and the like."""

from collections.abc import Callable
from typing import Any

from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.core.writes import overwrite, reinterpret, update
from sot_notebook.engine.functions import elementwise, indexing, matrices, random, shapes
from sot_notebook.engine.functions.arguments import Name, method, renamed
from sot_notebook.engine.functions.creation import as_values, cast
from sot_notebook.engine.ops import views
from sot_notebook.engine.ops.dtypes import float32, float64


def _in_place(function: Callable[..., Tensor], write: Callable[..., Tensor]) -> None:
    title = f"{function.__name__}_"

    def change(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return write(title, x, lambda: function(x, *args, **kwargs))

    method(renamed(title, change))


_ELEMENTWISE = """
    abs add ceil clip cos divide exp floor lerp log masked_fill multiply neg pow reciprocal
    remainder round rsqrt scale sigmoid sin sqrt square subtract tanh
"""
for _function in (
    *[getattr(elementwise, name) for name in _ELEMENTWISE.split()],
    indexing.index_add,
    indexing.index_put,
    indexing.put_along_axis,
    indexing.scatter,
    matrices.tril,
    matrices.triu,
):
    _in_place(_function, update)
for _function in (shapes.flatten, shapes.reshape, shapes.squeeze, shapes.unsqueeze):
    _in_place(_function, reinterpret)


def _replace(action: str, x: Tensor, values: Tensor) -> Tensor:
    """A leaf only takes the values, which is how parameters are initialised."""
    if state.grad_enabled and not x.is_leaf:
        return update(action, x, lambda: views.set_value(x, values, region=(...,)))
    overwrite(x, values)
    return x


@method
def fill_(x: Tensor, value: float) -> Tensor:
    return _replace("fill_", x, as_values(value, x))


@method
def zero_(x: Tensor) -> Tensor:
    return _replace("zero_", x, as_values(0, x))


@method
def uniform_(
    x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0, name: Name = None
) -> Tensor:
    drawn = random.uniform(x.shape, x.dtype, min, max, seed, device=x.place)
    return _replace("uniform_", x, drawn)


@method
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: Name = None) -> Tensor:
    drawn = random.randn_like(x, float64 if x.dtype is float64 else float32).scale(std, mean)
    return _replace("normal_", x, cast(drawn, x.dtype))


@method
def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    """Take the values of `src`, broadcast. Unless `x` is a leaf that learns, gradients follow."""
    if state.grad_enabled and x.stop_gradient and not src.stop_gradient:
        x[...] = src
        return x
    return _replace("copy_", x, as_values(src, x))


@method
def set_value(x: Tensor, value: Any) -> None:
    """Take the values of an array or tensor of the same shape, outside the graph."""
    source = value._cut("to_tensor", value._alias()) if isinstance(value, Tensor) else value
    values = as_values(source, x)
    if values.shape != x.shape:
        raise ValueError(f"set_value: {describe(values)} does not have the shape of {describe(x)}")
    overwrite(x, values)


@method
def detach_(x: Tensor) -> Tensor:
    x.stop_gradient = True
    x._parked = None
    return x


@method
def clear_gradient(x: Tensor, set_to_zero: bool = True) -> None:
    if not set_to_zero:
        x.grad = None
    elif (gradient := x._grad) is not None:
        # The zeros will be a new tensor, so that a gradient which the user kept is not wiped.
        x._before_change()
        x._grad, x._cleared = None, (gradient._array.shape, gradient._dtype, gradient.place)


@method
def clear_grad(x: Tensor, set_to_zero: bool = True) -> None:
    clear_gradient(x, set_to_zero)
