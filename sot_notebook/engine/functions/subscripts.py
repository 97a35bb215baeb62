"""`x[key]` and `x[key] = value`: a strided view first, then a gather or scatter within it."""

import operator
from dataclasses import dataclass
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.core.writes import overwrite, update
from sot_notebook.engine.functions.arguments import method
from sot_notebook.engine.functions.creation import as_values, to_tensor
from sot_notebook.engine.ops import indexing, views
from sot_notebook.engine.ops.dtypes import bool_, int64
from sot_notebook.engine.ops.views import Region

_get = indexing.gather.named("index_elementwise_get")
_put = indexing.scatter.named("index_elementwise_put")
_ALL = slice(None)
_BASIC = {int, slice, NoneType, EllipsisType}


@dataclass(slots=True)
class _Key:
    region: Region
    indices: dict[int, Tensor]
    """By axis of the view that `region` selects."""

    def arrange(self, view: Tensor) -> tuple[Tensor, int]:
        """The view with the indexed axes side by side, and the first of them.

        As in NumPy, axes that are apart move to the front.
        """
        return (
            (view.moveaxis([*self.indices], self._front), 0)
            if self._apart
            else (view, min(self.indices))
        )

    def restore(self, arranged: Tensor) -> Tensor:
        return arranged.moveaxis(self._front, [*self.indices]) if self._apart else arranged

    @property
    def _apart(self) -> bool:
        return max(self.indices) - min(self.indices) >= len(self.indices)

    @property
    def _front(self) -> range:
        return range(len(self.indices))


def _parse(x: Tensor, key: Any) -> _Key:
    items = [_item(x, item) for item in key] if isinstance(key, tuple) else [_item(x, key)]
    kinds = set(map(type, items))
    if EllipsisType not in kinds:
        items.append(...)
    if kinds <= _BASIC:
        return _Key(tuple(items), {})
    spare = x.ndim - sum(map(_axes_used, items))
    if spare < 0:
        raise IndexError(f"{describe(x)} is given {x.ndim - spare} indices")
    region: list[Any] = []
    indices: dict[int, Tensor] = {}
    source = axis = 0
    for item in items:
        used = spare if item is ... else _axes_used(item)
        if isinstance(item, Tensor):
            for index in _coordinates(x, source, item):
                indices[axis] = index
                region.append(_ALL if used else None)
                axis += 1
        else:
            region.append(item)
            axis += spare if item is ... else not isinstance(item, int)
        source += used
    return _Key(tuple(region), indices)


def _item(x: Tensor, item: Any) -> Any:
    if type(item) is int or item is None or item is ...:
        return item
    if isinstance(item, slice):
        bounds = item.start, item.stop, item.step
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if isinstance(item, bool | np.bool_ | list | tuple | range | np.ndarray):
        item = to_tensor(item, place=x.place)
        item = item if item.size else item.astype(int64)
    elif isinstance(item, int | np.integer):
        return int(item)
    if not isinstance(item, Tensor) or item.dtype.is_floating:
        kind = describe(item) if isinstance(item, Tensor) else type(item).__name__
        raise IndexError(f"An index must be integers, bools, a slice, None or ..., not {kind}")
    return item


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is bool_:
        return item.ndim
    return item is not None and item is not ...


def _coordinates(x: Tensor, axis: int, index: Tensor) -> list[Tensor]:
    if index.dtype is not bool_:
        return [index]
    if index.shape != x.shape[axis : axis + index.ndim]:
        raise IndexError(f"The mask {describe(index)} does not match {describe(x)} at axis {axis}")
    return list((index if index.ndim else index.reshape([1])).nonzero().T)


def _view(x: Tensor, region: Region) -> Tensor:
    whole = all(part is ... or part == _ALL for part in region)
    return x if whole else views.slice_(x, region=region)


@method
def __getitem__(x: Tensor, key: Any) -> Tensor:
    parsed = _parse(x, key)
    if not parsed.indices:
        return views.slice_(x, region=parsed.region)
    arranged, axis = parsed.arrange(_view(x, parsed.region))
    return _get(arranged, *parsed.indices.values(), axis=axis)


@method
def __setitem__(x: Tensor, key: Any, value: Any) -> None:
    parsed = _parse(x, key)

    def region_values() -> Tensor:
        values = as_values(value, x)
        if not parsed.indices:
            return values
        arranged, axis = parsed.arrange(_view(x, parsed.region))
        return parsed.restore(
            _put(arranged, values, *parsed.indices.values(), axis=axis, add=False)
        )

    learns = not x.stop_gradient or (isinstance(value, Tensor) and not value.stop_gradient)
    if state.grad_enabled and learns:
        update(
            "Item assignment", x, lambda: views.set_value(x, region_values(), region=parsed.region)
        )
    else:
        overwrite(_view(x, parsed.region), region_values())
