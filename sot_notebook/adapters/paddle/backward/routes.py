"""Where a call that only moves elements about took each of them from.

Paddle's nodes cannot be run again, but the forward call can be, on numbered elements.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import paddle

from sot_notebook.adapters.autograd.arguments import tensors_in
from sot_notebook.adapters.patches import Function
from sot_notebook.diagnosis import GradNode
from sot_notebook.diagnosis.events import Array, Tensor
from sot_notebook.diagnosis.passes import Port
from sot_notebook.diagnosis.vocabulary import REARRANGEMENTS

MOVES = (REARRANGEMENTS - {"cast"}) | {
    *("getitem", "slice", "strided_slice", "gather", "gather_nd", "index_select"),
    *("concat", "stack", "split", "split_with_num", "unbind", "unstack"),
    *("take_along_axis", "flip", "roll", "tile", "tril", "triu"),
}
_SETTINGS = (int, bool, str, type(None), type(...))

_Argument = Callable[[Port], Any]
"""Makes an argument again, with the elements of the given port's tensor numbered from 1."""


class _Unrepeatable(Exception):
    """An argument may change, or run the user's code when it is read."""


@dataclass(frozen=True, slots=True)
class Route:
    """One such call. Of its tensors it keeps only the shapes, and a copy of any indices."""

    nodes: Sequence[GradNode]
    outputs: Sequence[Port | None]
    function: Function
    arguments: _Argument

    def sources(self, target: Port) -> Mapping[Port, Array]:
        args, keywords = self.arguments(target)
        results = tensors_in(self.function(*args, **dict(keywords)), paddle.Tensor)
        return {
            port: result.numpy().astype(np.int64) - 1
            for port, result in zip(self.outputs, results, strict=True)
            if port is not None
        }


def route_of(
    nodes: Sequence[GradNode],
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    result: object,
    port_of: Callable[[Tensor], Port | None],
) -> Route | None:
    """The route of the call that has just made `nodes`, if it can be repeated."""
    try:
        arguments = _remembered((args, [*kwargs.items()]), port_of)
    except _Unrepeatable:
        return None
    return Route(nodes, [*map(port_of, tensors_in(result, paddle.Tensor))], function, arguments)


def _remembered(value: Any, port_of: Callable[[Tensor], Port | None]) -> _Argument:
    kind = type(value)
    if kind in _SETTINGS or issubclass(kind, np.integer):
        return lambda _: value
    if kind is list or kind is tuple:
        items = [_remembered(item, port_of) for item in value]
        return lambda target: kind(item(target) for item in items)
    if kind is slice:
        bounds = _remembered((value.start, value.stop, value.step), port_of)
        return lambda target: slice(*bounds(target))
    if kind is np.ndarray:
        copy = value.copy()
        return lambda _: copy
    if not (issubclass(kind, paddle.Tensor) and value.is_dense() and value._is_initialized()):
        raise _Unrepeatable
    place = value.place
    if not (value.is_floating_point() or value.is_complex()):
        indices = value.numpy()
        return lambda _: paddle.to_tensor(indices, place=place)
    shape, port = tuple(value.shape), port_of(value)
    return lambda target: paddle.to_tensor(_probe(shape, port == target), place=place)


def _probe(shape: tuple[int, ...], numbered: bool) -> Array:
    # Autocast leaves float64 alone, and it counts exactly.
    numbers = np.arange(1, math.prod(shape) + 1, dtype=np.float64).reshape(shape)
    return numbers if numbered else np.zeros(shape)
