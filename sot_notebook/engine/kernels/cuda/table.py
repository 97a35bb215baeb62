"""Which function runs each primitive on the GPU.

An elementwise op needs none: its kernel is generated from its expression. Any other has one with
the signature of its NumPy form, which gets float16 and bfloat16 as float32 if the op widens them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from sot_notebook.engine.kernels.cuda.array import DeviceArray
from sot_notebook.engine.kernels.cuda.copies import as_operand, converted, download, upload
from sot_notebook.engine.kernels.cuda.elementwise import compute, launch
from sot_notebook.engine.kernels.cuda.folding import fold_axes, maximum
from sot_notebook.engine.kernels.scalar import POWERS, Builder, Expression, carrier
from sot_notebook.engine.ops.dtypes import BY_NUMPY, DType, bool_, float32, int64
from sot_notebook.engine.ops.table import Array, Op

_Function = TypeVar("_Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}

# Attribute values that shorten an expression, and so get a kernel of their own.
_COMPILED_IN = {("scale", "bias", 0), *(("pow", "exponent", power) for power in POWERS)}
# The values of `y` at which integer arithmetic is an error. A GPU would give some number.
_UNDEFINED = {
    "remainder": ("{y} == 0", ZeroDivisionError, "integer division by zero"),
    "floor_divide": ("{y} == 0", ZeroDivisionError, "integer division by zero"),
    "elementwise_pow": ("{y} < 0", ValueError, "integers cannot be raised to a negative power"),
}


def implements(*names: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        IMPLEMENTATIONS.update(dict.fromkeys(names, function))
        return function

    return register


def run(op: Op, arrays: Sequence[DeviceArray | Array], attrs: Mapping[str, Any]) -> Any:
    """`op.forward`, on the GPU. Arrays that are on the host are copied there."""
    implementation = IMPLEMENTATIONS.get(op.primitive.name)
    if implementation is None:
        if op.kernel is None:
            raise NotImplementedError(f"{op.name} has no GPU kernel")
        return _run_elementwise(op.primitive, arrays, attrs)
    inputs = [array if isinstance(array, DeviceArray) else upload(array) for array in arrays]
    if not op.widens:
        return implementation(*inputs, **attrs)
    result = implementation(*[converted(x, carrier(x.element)) for x in inputs], **attrs)
    return converted(result, _rounded_to(result.element, [x.element for x in inputs]))


def _rounded_to(computed: DType, inputs: Sequence[DType]) -> DType:
    first = next((dtype for dtype in inputs if dtype.is_floating), computed)
    return first if computed is float32 and first.is_half else computed


def _run_elementwise(
    op: Op, arrays: Sequence[DeviceArray | Array], attrs: Mapping[str, Any]
) -> DeviceArray:
    types = tuple([BY_NUMPY[array.dtype] for array in arrays])
    dtype = _result_type(op, types, attrs)
    if not dtype.is_floating and op.name in _UNDEFINED:
        _require_defined(op, arrays[1])
    fixed = {name: to for name, to in attrs.items() if (op.name, name, to) in _COMPILED_IN}
    given = {name: to for name, to in attrs.items() if name not in fixed}
    expression = _expression(op, types, dtype, tuple(fixed.items()), tuple(given))
    return launch(expression, [*map(as_operand, arrays), *given.values()])[0]


def _result_type(op: Op, types: Sequence[DType], attrs: Mapping[str, Any]) -> DType:
    """Asks the NumPy form about a made-up element, so that both devices refuse the same types."""
    samples = [np.ones(1, (carrier(dtype) if op.widens else dtype).numpy) for dtype in types]
    computed = BY_NUMPY[op.forward(*samples, **attrs).dtype]
    return _rounded_to(computed, types) if op.widens else computed


def _require_defined(op: Op, y: DeviceArray | Array) -> None:
    test, error, message = _UNDEFINED[op.name]
    undefined = compute(test, bool_, y=y if isinstance(y, DeviceArray) else upload(y))
    if download(fold_axes(undefined, range(undefined.ndim), maximum, 0)).item():
        raise error(message)


@cache
def _expression(
    op: Op,
    types: tuple[DType, ...],
    dtype: DType,
    fixed: tuple[tuple[str, float], ...],
    given: tuple[str, ...],
) -> Expression:
    builder = Builder()
    inputs = [builder.input(each) for each in types]
    numbers = carrier(dtype) if dtype.is_floating else int64
    attrs = {**dict(fixed), **{name: builder.input(numbers) for name in given}}
    return builder.finish(builder.apply(op, inputs, attrs, dtype))
