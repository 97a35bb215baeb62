"""Puts off large elementwise ops until their result is read, so that a chain is done in one pass.

Each op still records its own GradNode, with its own stack, so the backward pass and its failures
know nothing of this. A saved tensor that was put off stays so, and is computed again inside the
kernel that needs it. Nothing is put off while an observer is installed, which changes no result.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from sot_notebook.engine import flags
from sot_notebook.engine.core.devices import CPU, GPU, Place
from sot_notebook.engine.core.nodes import Edge
from sot_notebook.engine.core.state import UNLISTED, state
from sot_notebook.engine.core.tensor import Tensor, wrap
from sot_notebook.engine.kernels.formulas import Formula, Operand
from sot_notebook.engine.kernels.layouts import Layout, layout_of
from sot_notebook.engine.kernels.recipes import Device, Journal
from sot_notebook.engine.ops.arithmetic import pow_, where
from sot_notebook.engine.ops.dtypes import DType, bool_, float32
from sot_notebook.engine.ops.reductions import mean, sum_
from sot_notebook.engine.ops.table import QUIET, Array, Op, Shape, boolean

LARGE = 1 << 17
"""With fewer elements times passes, putting an op off costs more than it can save."""
_DEEPEST = 32
_MOST_HELD = 8
_POWERS = 2, 3

_Result = TypeVar("_Result")
_new = object.__new__
_ARRAY = vars(Tensor)["_array"]


class Deferred(Tensor):
    """Turns into a plain Tensor when anything reads its array. The user is never handed one."""

    __slots__ = ()
    _formula: Formula

    @property
    def _array(self) -> Array:
        self._array = array = self._formula.value()
        return array

    @_array.setter
    def _array(self, array: Array) -> None:
        _ARRAY.__set__(self, array)
        self.__class__ = Tensor  # type: ignore[assignment]
        vars(self).pop("_formula", None)

    @property
    def _shape(self) -> Shape:
        return self._formula.shape

    @property
    def shape(self) -> list[int]:
        return list(self._formula.shape)

    @property
    def ndim(self) -> int:
        return len(self._formula.shape)

    @property
    def place(self) -> Place:
        return CPU if self._formula.device == "cpu" else GPU

    def _alias(self, edge: Edge | None = None) -> Tensor:
        alias = _new(Deferred)
        alias._formula, alias._dtype = self._formula, self._dtype
        alias._edge, alias._storage = edge, self._shared()
        return alias

    def _settled(self) -> Tensor:
        self._array = self._formula.value()
        return self


def fused(function: Callable[..., _Result], *args: Any, journal: Journal = UNLISTED) -> _Result:
    """Call code that runs only the engine's functions. `journal` gets the kernels that it used."""
    if state.fusing is not None:
        return function(*args)
    try:
        state.fusing = journal
        result = function(*args)
    finally:
        state.fusing = None
    _settle(result)
    return result


def _settle(result: object) -> None:
    if type(result) is Deferred:
        result._settled()
    elif type(result) is tuple or type(result) is list:
        for item in result:
            _settle(item)


def is_large(op: Op, *tensors: Tensor) -> bool:
    for tensor in tensors:
        if type(tensor) is Deferred or tensor._array.size * op.passes >= LARGE:
            return True
    return False


def put_off(op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor | None:
    """The op's result, outside the graph. None if it is to run in the usual way."""
    try:
        if not is_large(op, *inputs):
            return None
        if op.primitive is sum_ or op.primitive is mean:
            return _summed(op, inputs[0], **attrs)
        dtype = _result_type(op, inputs, attrs)
        shape = _common_shape(*[tensor._shape for tensor in inputs])
    except AttributeError:
        return None  # An operand is no tensor, and dispatch will say so.
    if dtype is None or shape is None:
        return None
    device = _device(op, inputs, dtype)
    operands = device and _operands(inputs, shape, device)
    if not device or not operands:
        return None

    assert state.fusing is not None
    formula = Formula(op, operands, attrs, (shape, dtype, device), state.fusing)
    reader = weakref.ref(formula)
    for tensor in inputs:
        storage = tensor._shared()
        storage.readers = [*[each for each in storage.readers if each() is not None], reader]
    if formula.depth >= _DEEPEST or len(formula.held) >= _MOST_HELD:
        return wrap(formula.value())
    output = _new(Deferred)
    output._formula, output._dtype = formula, dtype
    output._edge = output._storage = None
    return output


def _result_type(op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> DType | None:
    """None unless the op computes in float32 or float64, with nothing to promote."""
    dtype, values = inputs[-1]._dtype, inputs
    if op.primitive is where and inputs[0]._dtype is bool_:
        values = inputs[1:]
    if not dtype.is_plain or len(inputs) != len(op.inputs):
        return None
    for tensor in values:
        if tensor._dtype is not dtype:
            return None
    for number in attrs.values():
        if type(number) is not float and type(number) is not int:
            return None
    if op.primitive is pow_ and attrs["exponent"] not in _POWERS:
        return None
    return bool_ if op.result is boolean else dtype


@lru_cache(maxsize=1024)
def _common_shape(*shapes: Shape) -> Shape | None:
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        return None
    return shape if shape and math.prod(shape) else None


def _device(op: Op, inputs: Sequence[Tensor], dtype: DType) -> Device | None:
    """None if an input would have to be moved, or a kernel would not match the op's own result."""
    for tensor in inputs:
        if tensor.place is GPU:
            break
    else:
        return None if op.curve and dtype is not float32 else "cpu"
    is_there = all(t.place is GPU or (t.ndim == 0 and t._edge is None) for t in inputs)
    return "cuda" if is_there and not flags.value("check_cuda_error") else None


def _operands(inputs: Sequence[Tensor], shape: Shape, device: Device) -> list[Operand] | None:
    operands: list[Operand] = []
    for tensor in inputs:
        if type(tensor) is Deferred:
            formula = tensor._formula
            if formula.array is None and formula.shape == shape:
                operands.append(formula)
                continue
        array = tensor._array
        if device == "cpu":
            layout = layout_of(array.shape, array.strides, array.itemsize, shape)
        else:
            # The GPU's launcher follows any strides.
            layout = Layout.SINGLE if type(array) is ndarray else Layout.FULL
        if layout is None:
            return None
        operands.append((array, layout))
    return operands


def _summed(op: Op, x: Tensor, axes: Shape, keepdim: bool) -> Tensor | None:
    if type(x) is not Deferred or not x._formula.can_sum(axes):
        return None
    shape, sums = x._shape, x._formula.partial_sums(axes)
    if sums is None:
        return None
    if len(axes) == len(shape):
        sums, kept = QUIET.copy().run(sums.sum, keepdims=True), (1,) * len(shape) * keepdim
    else:
        kept = shape[:-1] + (1,) * keepdim
    if op.primitive is mean:
        sums = QUIET.copy().run(np.divide, sums, math.prod([shape[axis] for axis in axes]))
    return wrap(sums.reshape(kept))
