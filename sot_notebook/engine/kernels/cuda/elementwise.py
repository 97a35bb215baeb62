"""Generates and launches a kernel for an elementwise expression, of one op or of many.

A kernel is particular to its expression, to the number of axes left after merging, and to which
operands are numbers. Sizes, strides and the numbers themselves are its arguments.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numba import cuda

from sot_notebook.engine.kernels.cuda.array import DeviceArray, dense_strides, empty, walks
from sot_notebook.engine.kernels.cuda.runtime import Kernel
from sot_notebook.engine.kernels.cuda.scalars import NAMES
from sot_notebook.engine.kernels.scalar import Builder, Expression, carrier, type_name
from sot_notebook.engine.ops.dtypes import DType, float32, float64, int64
from sot_notebook.engine.ops.table import Shape

Operand: TypeAlias = DeviceArray | float


def launch(expression: Expression, operands: Sequence[Operand]) -> list[DeviceArray]:
    """The outputs, each in the shape to which the operands broadcast."""
    shape = _common_shape(operands)
    outputs = [empty(shape, value.dtype) for value in expression.outputs]
    launch_into(outputs, expression, operands)
    return outputs


def launch_into(
    outputs: Sequence[DeviceArray], expression: Expression, operands: Sequence[Operand]
) -> None:
    """An output may be an operand too, but must not otherwise overlap one."""
    shape = outputs[0].shape
    arrays = [*_spread(operands, shape), *outputs]
    if outputs[0].size == 0:
        return
    merged, each_walk = walks(*arrays)
    numbers = [
        _by_value(operand, value.dtype)
        for operand, value in zip(operands, expression.inputs, strict=True)
        if not isinstance(operand, DeviceArray)
    ]
    kernel = _kernel(expression, _are_arrays(operands), len(merged))
    kernel.for_each(
        outputs[0].size, merged, *[array.data for array in arrays], *each_walk, *numbers
    )


def source(expression: Expression, operands: Sequence[Operand]) -> str:
    """The kernel that `launch` runs."""
    arrays = _spread(operands, _common_shape(operands))
    shape = arrays[0].shape if arrays else ()
    output = empty((), int64).view(shape, dense_strides(shape))
    return _source(expression, _are_arrays(operands), len(walks(*arrays, output)[0]))


def compute(template: str, dtype: DType, /, **operands: Operand) -> DeviceArray:
    """One step, in the op table's notation: `compute("{x} + 1", x.element, x=x)`."""
    given = list(operands.values())
    types = tuple([_type_of(operand, dtype) for operand in given])
    return launch(one_step(template, dtype, tuple(operands), types), given)[0]


@cache
def one_step(
    template: str, dtype: DType, names: tuple[str, ...], types: tuple[DType, ...]
) -> Expression:
    builder = Builder()
    inputs = dict(zip(names, map(builder.input, types), strict=True))
    return builder.finish(builder.compute(template, dtype, **inputs))


def _type_of(operand: Operand, result: DType) -> DType:
    if isinstance(operand, DeviceArray):
        return operand.element
    if isinstance(operand, int):
        return int64
    return carrier(result) if result.is_floating else float64


def _common_shape(operands: Sequence[Operand]) -> Shape:
    shapes = [operand.shape for operand in operands if isinstance(operand, DeviceArray)]
    return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)


def _spread(operands: Sequence[Operand], shape: Shape) -> list[DeviceArray]:
    return [operand.broadcast(shape) for operand in operands if isinstance(operand, DeviceArray)]


def _are_arrays(operands: Sequence[Operand]) -> tuple[bool, ...]:
    return tuple([isinstance(operand, DeviceArray) for operand in operands])


def _by_value(number: float, dtype: DType) -> object:
    if not dtype.is_floating:
        return int(number)
    return np.float32(number) if carrier(dtype) is float32 else float(number)


@cache
def _kernel(expression: Expression, are_arrays: tuple[bool, ...], axes: int) -> Kernel:
    names: dict[str, Any] = {**NAMES, "cuda": cuda, "__name__": __name__}
    exec(compile(_source(expression, are_arrays, axes), "<CUDA kernel>", "exec"), names)
    return Kernel(names["elementwise"])


def _source(expression: Expression, are_arrays: tuple[bool, ...], axes: int) -> str:
    inputs = list(zip(expression.inputs, are_arrays, strict=True))
    outputs = [f"out{position}" for position in range(len(expression.outputs))]
    arrays = [*(value.name for value, is_array in inputs if is_array), *outputs]
    parameters = [
        *(f"{name}_data" for name in arrays),
        *(f"{name}_walk" for name in arrays),
        *(f"{value.name}_given" for value, is_array in inputs if not is_array),
    ]
    body = list(_coordinates(axes))
    for value, is_array in inputs:
        if not is_array:
            loaded = f"{type_name(value.dtype)}({value.name}_given)"
        else:
            loaded = _converted("unpack", value.dtype, _element(value.name, axes))
        body.append(f"{value.name} = {loaded}")
    body += expression.lines()
    for name, value in zip(outputs, expression.outputs, strict=True):
        body.append(f"{_element(name, axes)} = {_converted('pack', value.dtype, value.name)}")
    head = [
        f"def elementwise(count, shape, {', '.join(parameters)}):",
        "    for index in range(cuda.grid(1), count, cuda.gridsize(1)):",
    ]
    return "\n".join([*head, *(f"        {line}" for line in body), ""])


def _coordinates(axes: int) -> Iterator[str]:
    yield "i0 = index"
    for axis in range(axes - 1, 0, -1):
        yield f"i0, i{axis} = divmod(i0, shape[{axis}])"


def _element(name: str, axes: int) -> str:
    steps = "".join(f" + i{axis} * {name}_walk[{axis + 1}]" for axis in range(axes))
    return f"{name}_data[{name}_walk[0]{steps}]"


def _converted(direction: str, dtype: DType, text: str) -> str:
    return f"{direction}_{dtype.name}({text})" if dtype.is_half else text
