"""Moving elements: between host and device, between layouts, and between types."""

from collections.abc import Sequence

import numpy as np

from sot_notebook.engine.kernels.cuda.array import DeviceArray, empty
from sot_notebook.engine.kernels.cuda.elementwise import Operand, launch_into, one_step
from sot_notebook.engine.kernels.cuda.memory import stored_as
from sot_notebook.engine.ops.dtypes import BY_NUMPY, DType
from sot_notebook.engine.ops.table import Array, Shape


def upload(host: Array) -> DeviceArray:
    result = empty(host.shape, BY_NUMPY[host.dtype])
    if result.size:
        flat = np.ascontiguousarray(host).reshape(-1).view(stored_as(result.element))
        result.data[: result.size].copy_to_device(flat)
    return result


def download(x: DeviceArray) -> Array:
    """Copy an array to the host, after the kernels that were launched before it."""
    flat = np.empty(x.size, stored_as(x.element))
    if x.size:
        packed = dense(x)
        packed.data[: x.size].copy_to_host(flat)
    return flat.view(x.dtype).reshape(x.shape)


def as_operand(x: DeviceArray | Array) -> Operand:
    """A host array with no axes travels as a kernel's argument, with no copy of its own."""
    if isinstance(x, DeviceArray):
        return x
    return upload(x) if x.ndim else x.item()


def write(target: DeviceArray, values: DeviceArray | Array) -> None:
    """Store `values`, from either side, broadcast and converted."""
    operand = as_operand(values)
    if isinstance(operand, DeviceArray):
        overlaps = operand.buffer is target.buffer
        operand = fitted(copy(operand) if overlaps else operand, target.shape)
    conversion = one_step("{x}", target.element, ("x",), (BY_NUMPY[values.dtype],))
    launch_into([target], conversion, [operand])


def fitted(values: DeviceArray, shape: Shape) -> DeviceArray:
    """Broadcast as for an assignment, in which leading axes of size 1 may be dropped too."""
    extra = values.ndim - len(shape)
    if extra > 0 and set(values.shape[:extra]) == {1}:
        values = values.permuted(range(extra, values.ndim))
    return values.broadcast(shape)


def copy(x: DeviceArray, dtype: DType | None = None) -> DeviceArray:
    result = empty(x.shape, dtype or x.element)
    write(result, x)
    return result


def dense(x: DeviceArray) -> DeviceArray:
    return x if x.is_dense else copy(x)


def converted(x: DeviceArray, dtype: DType) -> DeviceArray:
    return x if x.element is dtype else copy(x, dtype)


def filled(shape: Sequence[int], value: float, dtype: DType) -> DeviceArray:
    number = np.empty((), dtype.numpy)
    number[...] = value
    result = empty(shape, dtype)
    write(result, number)
    return result
