"""Names a running layer by the source text that reaches it, such as `Net.blocks[1].gate`."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeAlias

from sot_notebook.support.weak import WeakValueMap

Sublayers: TypeAlias = Callable[[Any], Iterable[tuple[str, object]]]
"""Lists the layers that a layer holds, each with its accessor. It must run no user code."""
_LONGEST_CONTAINER = 1024


def accessor(name: str) -> str:
    """How a user reaches the member that is registered under `name`: `.gate` or `[1]`."""
    if name.isidentifier():
        return f".{name}"
    return f"[{name}]" if name.isdigit() else f"[{name!r}]"


def descendants(root: object, sublayers: Sublayers) -> Iterator[tuple[Any, str]]:
    """`root` and the layers under it, nearest first, each with the accessors that reach it."""
    queue, seen = [(root, "")], {id(root)}
    for layer, steps in queue:
        yield layer, steps
        for step, member in sublayers(layer):
            if id(member) not in seen:
                seen.add(id(member))
                queue.append((member, steps + step))


def plain_members(layer: object) -> Iterator[tuple[str, object]]:
    """A layer's attributes, and what its lists, tuples and dicts hold, each with its accessors."""
    for name, value in list(vars(layer).items()):
        yield from _with_contents(f".{name}", value, 2)


def _with_contents(path: str, value: Any, depth: int) -> Iterator[tuple[str, object]]:
    yield path, value
    is_mapping = issubclass(type(value), dict)
    if depth and (is_mapping or type(value) in (list, tuple)):
        items = dict.items(value) if is_mapping else enumerate(value)
        for key, item in list(islice(items, _LONGEST_CONTAINER)):
            if type(key) in (str, int):
                yield from _with_contents(f"{path}[{key!r}]", item, depth - 1)


class LayerPaths:
    """Finds the paths of layers. Each model's layers are listed once, not once for each path."""

    def __init__(self, sublayers: Sublayers) -> None:
        self.outermost: WeakValueMap[object] = WeakValueMap()
        """The layers that a path has begun with."""
        self._sublayers = sublayers
        self._listed: dict[int, dict[int, tuple[weakref.ref[object], str]]] = {}

    def path(self, running: Iterable[object]) -> str:
        """The path of the last of the `running` layers, which come outermost first.

        A layer that none of its callers holds is named by its class: `Net.head > Softmax`.
        """
        callers: list[tuple[object, str]] = []
        for layer in running:
            callers.append((layer, self._path(layer, callers)))
        return callers[-1][1] if callers else ""

    def _path(self, layer: object, callers: list[tuple[object, str]]) -> str:
        for caller, path in reversed(callers):
            if (steps := self._steps(caller, layer)) is not None:
                return path + steps
        name, self.outermost[id(layer)] = type(layer).__name__, layer
        return f"{callers[-1][1]} > {name}" if callers else name

    def _steps(self, caller: object, layer: object) -> str | None:
        known = self._listed.get(id(caller), {})
        # An id may have passed to a new layer, and a layer may have been added since.
        if not all(id(one) in known and known[id(one)][0]() is one for one in (caller, layer)):
            found = descendants(caller, self._sublayers)
            known = {id(held): (weakref.ref(held), steps) for held, steps in found}
            self._listed[id(caller)] = known
        return known[id(layer)][1] if id(layer) in known else None
