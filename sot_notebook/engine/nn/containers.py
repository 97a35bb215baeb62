"""Layers that hold other layers or parameters, in a real list or dict."""

import itertools
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Generic, TypeVar

from sot_notebook.engine.core.tensor import Parameter
from sot_notebook.engine.nn.layer import Layer, require

_Item = TypeVar("_Item")
_List = TypeVar("_List", bound="_ListOf[Any]")


class _ListOf(Layer, Generic[_Item]):
    def __init__(self, kind: type[_Item], items: Iterable[_Item] | None) -> None:
        super().__init__()
        self._kind = kind
        self._items: list[_Item] = []
        self.extend(() if items is None else items)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[_Item]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[_Item]:
        return reversed(self._items)

    def __getitem__(self, index: int) -> _Item:
        return self._items[index]

    def __setitem__(self, index: int, item: _Item) -> None:
        self._items[index] = require(self._kind, item, self)

    def __delitem__(self, index: int | slice) -> None:
        del self._items[index]

    def append(self: _List, item: Any) -> _List:
        return self.extend([item])

    def extend(self: _List, items: Iterable[Any]) -> _List:
        self._items += [require(self._kind, item, self) for item in items]
        return self

    def insert(self, index: int, item: _Item) -> None:
        self._items.insert(index, require(self._kind, item, self))

    def _members(self) -> Mapping[str, object]:
        return {str(index): item for index, item in enumerate(self._items)} | vars(self)

    def _steps(self) -> Iterable[tuple[str, object]]:
        return [*((f"[{n}]", item) for n, item in enumerate(self._items)), *super()._steps()]


class ParameterList(_ListOf[Parameter]):
    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__(Parameter, parameters)


class LayerList(_ListOf[Layer]):
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__(Layer, sublayers)

    def __getitem__(self, index: int | slice) -> Layer:
        return LayerList(self._items[index]) if isinstance(index, slice) else self._items[index]


class LayerDict(Layer):
    def __init__(
        self, sublayers: Mapping[str, Layer] | Iterable[tuple[str, Layer]] | None = None
    ) -> None:
        super().__init__()
        self._items: dict[str, Layer] = {}
        self.update(() if sublayers is None else sublayers)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def __getitem__(self, key: str) -> Layer:
        return self._items[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self._items[require(str, key, self)] = require(Layer, sublayer, self)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def values(self) -> ValuesView[Layer]:
        return self._items.values()

    def items(self) -> ItemsView[str, Layer]:
        return self._items.items()

    def pop(self, key: str) -> Layer:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, sublayers: Mapping[str, Layer] | Iterable[tuple[str, Layer]]) -> None:
        for key, sublayer in dict(sublayers).items():
            self[key] = sublayer

    def _members(self) -> Mapping[str, object]:
        return vars(self) | self._items

    def _steps(self) -> Iterable[tuple[str, object]]:
        return [*super()._steps(), *((f"[{key!r}]", item) for key, item in self._items.items())]


class Sequential(Layer):
    """Runs its sublayers in order. Takes layers, `(name, layer)` pairs or one ordered dict."""

    def __init__(self, *layers: Layer | tuple[str, Layer] | Mapping[str, Layer]) -> None:
        super().__init__()
        self._items: list[Layer] = []
        for layer in layers:
            if isinstance(layer, Mapping):
                for name, named in layer.items():
                    self.add_sublayer(name, named)
            elif isinstance(layer, tuple | list) and len(layer) == 2 and isinstance(layer[0], str):
                self.add_sublayer(*layer)
            else:
                self.append(require(Layer, layer, self))

    def forward(self, input: Any) -> Any:
        for layer in self._items:
            input = layer(input)
        return input

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._items)

    def __reversed__(self) -> Iterator[Layer]:
        return reversed(self._items)

    def __getitem__(self, index: int | slice | str) -> Layer:
        if isinstance(index, slice):
            return Sequential(*self._items[index])
        if isinstance(index, str):
            return dict(self._own(Layer))[index]
        return self._items[index]

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self.add_sublayer(self._name(index), layer)

    def __delitem__(self, index: int | str) -> None:
        delattr(self, self._name(index))

    def append(self, layer: Layer) -> "Sequential":
        free = next(n for n in itertools.count(len(self)) if str(n) not in vars(self))
        self.add_sublayer(str(free), layer)
        return self

    def extend(self, layers: Iterable[Layer]) -> "Sequential":
        for layer in list(layers):
            self.append(layer)
        return self

    # Sublayers are attributes, as in any layer. `_items` lists them so that `forward` is a loop.
    def __setattr__(self, name: str, value: object) -> None:
        is_new = name not in vars(self)
        super().__setattr__(name, value)
        if is_new and isinstance(value, Layer):
            vars(self)["_items"] = [*vars(self).get("_items", ()), value]
        else:
            self._list_items()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._list_items()

    def _list_items(self) -> None:
        vars(self)["_items"] = [layer for _, layer in self._own(Layer)]

    def _name(self, index: int | str) -> str:
        return index if isinstance(index, str) else self._own(Layer)[index][0]

    def _steps(self) -> Iterable[tuple[str, object]]:
        positions = {id(layer): n for n, layer in reversed(list(enumerate(self._items)))}
        return [
            (step if step[1:].isidentifier() else f"[{positions.get(id(member))}]", member)
            for step, member in super()._steps()
        ]
