"""Making tensors, and converting them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sot_notebook.engine.core.devices import CPU, Device, Place, as_place
from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.functions.arguments import Integers, Name, integers, method, number
from sot_notebook.engine.ops import arithmetic, creation, dtypes, transfers
from sot_notebook.engine.ops.creation import placed
from sot_notebook.engine.ops.dtypes import DType, DTypeLike, as_dtype

_default = dtypes.float32


def get_default_dtype() -> str:
    return _default.name


def set_default_dtype(d: DTypeLike) -> None:
    global _default
    if not as_dtype(d).is_floating:
        raise TypeError(f"The default dtype must be a floating type, not {as_dtype(d).name}")
    _default = as_dtype(d)


def dtype_or_default(dtype: DTypeLike | None) -> DType:
    return _default if dtype is None else as_dtype(dtype)


def dtype_of_number(value: float) -> DType:
    if isinstance(value, bool):
        return dtypes.bool_
    return dtypes.int64 if isinstance(value, int) else _default


@graph_op
def to_tensor(
    data: Any,
    dtype: DTypeLike | None = None,
    place: Device = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A new leaf that holds a copy of a number, a nested list, an array or a tensor."""
    if isinstance(data, Tensor):
        result = arithmetic.cast(data._alias(), dtype=as_dtype(dtype or data.dtype))
        result = _moved(result, place)
    else:
        array = _as_array(data)
        if dtype is None:
            untyped = array.dtype.kind == "f" and not isinstance(data, np.ndarray | np.generic)
            dtype = _default if untyped else array.dtype
        result = placed(creation.to_tensor, place)(data=array, dtype=as_dtype(dtype))
    for source in _tensors_in(data):
        source._cut("to_tensor", result)
    if not stop_gradient:
        result.stop_gradient = False
    return result


def _as_array(data: Any) -> Any:
    try:
        array = np.asarray(_unwrapped(data))
    except ValueError as error:
        raise ValueError(f"to_tensor: the data is ragged. {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise TypeError(f"to_tensor needs real numbers, not {type(data).__name__} of {array.dtype}")
    return array


def _unwrapped(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return [_unwrapped(item) for item in data]
    return data._read() if isinstance(data, Tensor) else data


def _tensors_in(data: Any) -> Iterator[Tensor]:
    if isinstance(data, Tensor):
        yield data
    elif isinstance(data, list | tuple):
        for item in data:
            if not isinstance(item, int | float):
                yield from _tensors_in(item)


def as_operand(value: Any, like: Tensor) -> Tensor:
    """The other side of an operation on `like`. A number takes its type, if of no higher kind."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, int | float | np.generic):
        return to_tensor(value, place=like.place)
    value = number(value)
    own = dtype_of_number(value)
    return creation.constant(value, own if dtypes.outranks(own, like.dtype) else like.dtype)


def as_values(value: Any, like: Tensor) -> Tensor:
    """Something to store in `like`, in its type."""
    if isinstance(value, int | float):
        return creation.constant(value, like.dtype)
    if isinstance(value, Tensor):
        return cast(value, like.dtype)
    return to_tensor(value, like.dtype, like.place)


def is_tensor(x: object) -> bool:
    return isinstance(x, Tensor)


def is_floating_point(x: Tensor) -> bool:
    return x.dtype.is_floating


@method
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` itself, if it already has that type."""
    target = as_dtype(dtype)
    return x if x.dtype is target else arithmetic.cast(x, dtype=target)


@method
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    return cast(x, dtype)


@method
def type_as(x: Tensor, other: Tensor) -> Tensor:
    return cast(x, other.dtype)


@method
def to(
    x: Tensor, *targets: Any, device: Any = None, dtype: Any = None, blocking: bool = True
) -> Tensor:
    """Convert to a dtype, a device, or those of another tensor."""
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target.place, target.dtype
        elif isinstance(target, Place) or str(target).startswith(("cpu", "gpu", "cuda")):
            device = target
        elif not isinstance(target, bool):
            dtype = target
    x = x if device is None else _moved(x, device)
    return x if dtype is None else cast(x, dtype)


def _moved(x: Tensor, device: Device) -> Tensor:
    place = as_place(device)
    if x.place is place:
        return x
    return transfers.memcpy_d2h(x) if place is CPU else transfers.memcpy_h2d(x)


@method
def cpu(x: Tensor) -> Tensor:
    return to(x, "cpu")


@method
def cuda(x: Tensor, device_id: int = 0, blocking: bool = True) -> Tensor:
    return to(x, f"gpu:{device_id}")


@method
def clone(x: Tensor, name: Name = None) -> Tensor:
    return arithmetic.assign(x)


@graph_op
def assign(x: Any, output: Tensor | None = None) -> Tensor:
    """A copy of `x`, written to `output` if that is given."""
    source = x if isinstance(x, Tensor) else to_tensor(x)
    if output is None:
        return clone(source)
    if source.shape != output.shape:
        raise ValueError(
            f"assign: {describe(source)} does not have the shape of {describe(output)}"
        )
    return output.copy_(source)


@graph_op
def full(
    shape: Integers,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: Device = None,
) -> Tensor:
    value = number(fill_value)
    chosen = dtypes.bool_ if dtype is None and isinstance(value, bool) else dtype_or_default(dtype)
    return placed(creation.full, device)(shape=integers(shape), value=value, dtype=chosen)


@graph_op
def zeros(
    shape: Integers, dtype: DTypeLike | None = None, name: Name = None, *, device: Device = None
) -> Tensor:
    return full(shape, 0, dtype, device=device)


@graph_op
def ones(
    shape: Integers, dtype: DTypeLike | None = None, name: Name = None, *, device: Device = None
) -> Tensor:
    return full(shape, 1, dtype, device=device)


@graph_op
def empty(
    shape: Integers, dtype: DTypeLike | None = None, name: Name = None, *, device: Device = None
) -> Tensor:
    """Zeros, so that a run can be repeated."""
    return full(shape, 0, dtype, device=device)


@graph_op
def full_like(
    x: Tensor, fill_value: Any, dtype: DTypeLike | None = None, name: Name = None
) -> Tensor:
    return full(x.shape, fill_value, dtype or x.dtype, device=x.place)


@graph_op
def zeros_like(x: Tensor, dtype: DTypeLike | None = None, name: Name = None) -> Tensor:
    return full_like(x, 0, dtype)


@graph_op
def ones_like(x: Tensor, dtype: DTypeLike | None = None, name: Name = None) -> Tensor:
    return full_like(x, 1, dtype)


@graph_op
def empty_like(x: Tensor, dtype: DTypeLike | None = None, name: Name = None) -> Tensor:
    return full_like(x, 0, dtype)


@method
def new_full(
    x: Tensor, size: Integers, fill_value: Any, *, dtype: DTypeLike | None = None
) -> Tensor:
    return full(size, fill_value, dtype or x.dtype, device=x.place)


@method
def new_zeros(x: Tensor, size: Integers, *, dtype: DTypeLike | None = None) -> Tensor:
    return full(size, 0, dtype or x.dtype, device=x.place)


@method
def new_ones(x: Tensor, size: Integers, *, dtype: DTypeLike | None = None) -> Tensor:
    return full(size, 1, dtype or x.dtype, device=x.place)


@graph_op
def arange(
    start: Any = 0,
    end: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: Device = None,
) -> Tensor:
    start, end, step = map(number, (0, start, step) if end is None else (start, end, step))
    if step == 0:
        raise ValueError("arange: step must not be 0")
    chosen = dtype_of_number(start + end + step) if dtype is None else as_dtype(dtype)
    count = max(math.ceil((end - start) / step), 0)
    return placed(creation.arange, device)(start=start, step=step, count=count, dtype=chosen)


@graph_op
def linspace(
    start: Any,
    stop: Any,
    num: int,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: Device = None,
) -> Tensor:
    first, count = number(start), int(num)
    if count < 0:
        raise ValueError(f"linspace: num must be 0 or more, not {count}")
    step = (number(stop) - first) / max(count - 1, 1)
    chosen = dtype_or_default(dtype)
    return placed(creation.arange, device)(start=first, step=step, count=count, dtype=chosen)


@graph_op
def eye(
    num_rows: int,
    num_columns: int | None = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: Device = None,
) -> Tensor:
    columns = arange(num_rows if num_columns is None else num_columns, device=device)
    return cast(arange(num_rows, device=device).unsqueeze(1) == columns, dtype_or_default(dtype))


@graph_op
def shape(input: Tensor) -> Tensor:
    return to_tensor(input.shape, dtypes.int64, CPU)


@method
def numel(x: Tensor, name: Name = None) -> Tensor:
    return creation.constant(x.size, dtypes.int64)
