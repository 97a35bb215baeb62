"""Finds where an op that only moves elements, such as a slice, took each of them from.

Paddle's nodes cannot be run again, but the forward call can be, on numbered elements.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import paddle

from sot_notebook.diagnosis.events import Array, Port, Tensor
from sot_notebook.producers.autograd.arguments import OpCall, tensors_in

MOVES = {
    *("getitem", "slice", "strided_slice", "gather", "gather_nd", "index_select"),
    *("concat", "stack", "split", "split_with_num", "unbind", "unstack"),
    *("take_along_axis", "flip", "roll", "tile", "tril", "triu"),
}
_SETTINGS = (int, bool, str, type(None), type(...))

_Argument = Callable[[], Any]
"""Makes an argument again, with the elements of its tensors numbered."""


class Unrepeatable(Exception):
    """An argument may change, or run the user's code when it is read."""


class ElementSources:
    """One such call. Of its tensors it keeps only the shapes, and a copy of any indices."""

    def __init__(self, call: OpCall, result: object, port_of: Callable[[Tensor], Port | None]):
        self._function = call.function
        self._numbers: dict[Port, range] = {}
        """Those of each operand's elements. 0 is left for what the op fills in."""
        self._arguments = _remembered((call.args, [*call.kwargs.items()]), port_of, self._numbers)
        self._outputs = [*map(port_of, tensors_in(result, paddle.Tensor))]

    def within(self, target: Port) -> Mapping[Port, Array]:
        own = self._numbers.get(target, range(0))
        return {
            port: np.where((own.start <= found) & (found < own.stop), found - own.start, -1)
            for port, found in self._moved.items()
        }

    @cached_property
    def _moved(self) -> Mapping[Port, Array]:
        args, keywords = self._arguments()
        results = tensors_in(self._function(*args, **dict(keywords)), paddle.Tensor)
        return {
            port: result.numpy().astype(np.int64)
            for port, result in zip(self._outputs, results, strict=True)
            if port is not None
        }


def _remembered(
    value: Any, port_of: Callable[[Tensor], Port | None], numbers: dict[Port, range]
) -> _Argument:
    kind = type(value)
    if kind in _SETTINGS or issubclass(kind, np.integer):
        return lambda: value
    if kind is list or kind is tuple:
        items = [_remembered(item, port_of, numbers) for item in value]
        return lambda: kind(item() for item in items)
    if kind is slice:
        bounds = _remembered((value.start, value.stop, value.step), port_of, numbers)
        return lambda: slice(*bounds())
    if kind is np.ndarray:
        copy = value.copy()
        return lambda: copy
    if not (issubclass(kind, paddle.Tensor) and value.is_dense() and value._is_initialized()):
        raise Unrepeatable
    place, shape = value.place, tuple(value.shape)
    if not (value.is_floating_point() or value.is_complex()):
        return partial(paddle.to_tensor, value.numpy(), place=place)
    # Autocast leaves float64 alone, and it counts exactly.
    if (port := port_of(value)) is None:
        return lambda: paddle.to_tensor(np.zeros(shape), place=place)
    start = next(reversed(numbers.values()), range(1)).stop
    own = numbers.setdefault(port, range(start, start + math.prod(shape)))
    elements = partial(np.arange, own.start, own.stop, dtype=np.float64)
    return lambda: paddle.to_tensor(elements().reshape(shape), place=place)
