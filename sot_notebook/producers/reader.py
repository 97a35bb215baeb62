"""The part of reading tensors, layers and backward graphs that is the same on every framework."""

import abc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, ClassVar, TypeVar

import numpy as np

from sot_notebook.diagnosis.events import Array, CompiledCall, GraphNode, Port, Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack
from sot_notebook.support.layers import LayerPaths, descendants, plain_members
from sot_notebook.support.weak import WeakIdentityMap

_Native = TypeVar("_Native")
_SAMPLED = 256


class BaseReader(TensorReader):
    """Reads one framework for one run."""

    tensor_type: ClassVar[type]
    layer_type: ClassVar[type]
    layer_call: ClassVar[CodeType]
    """The code of the method that calls a layer's `forward`."""

    def __init__(self) -> None:
        self.layer_paths = LayerPaths(self.sublayers)
        self.compiled_calls: Callable[[], Sequence[CompiledCall]] = tuple
        self.originals: WeakIdentityMap[Callable[[], Tensor | None]] = WeakIdentityMap()
        """By each copy in a replay, a weak reference to the tensor that it stands for."""
        self._calls: Counter[str] = Counter()

    @abc.abstractmethod
    def sublayers(self, layer: Any) -> Iterable[tuple[str, object]]: ...

    @abc.abstractmethod
    def own_parameters(self, layer: Any) -> Iterable[tuple[str, Tensor]]: ...

    def parameters(self, holder: object) -> Iterator[tuple[str, Tensor]]:
        # Not isinstance(), which would read the holder's __class__ property.
        if issubclass(type(holder), self.tensor_type):
            yield "", holder
        elif issubclass(type(holder), self.layer_type):
            for layer, path in descendants(holder, self.sublayers):
                for step, tensor in self.own_parameters(layer):
                    yield (path + step).removeprefix("."), tensor

    def tensors_of(self, holder: object) -> Iterator[Tensor]:
        return (tensor for _, tensor in self.parameters(holder))

    def unregistered(self, model: object) -> Iterator[tuple[str, Tensor, type]]:
        listed = set(map(id, self.tensors_of(model)))
        for layer, path in descendants(model, self.sublayers):
            for step, member in plain_members(layer):
                for rest, tensor in self.parameters(member):
                    if id(tensor) not in listed:
                        listed.add(id(tensor))
                        whole = path + step + ("." if rest[:1].isalpha() else "") + rest
                        yield whole.removeprefix("."), tensor, type(member)

    def layers_in(self, model: object) -> Iterator[object]:
        return (layer for layer, _ in descendants(model, self.sublayers))

    def is_training(self, layer: object) -> bool:
        return bool(vars(layer).get("training", True))

    def depends_on_mode(self, layer: object) -> str:
        bases = " ".join(base.__name__ for base in type(layer).__mro__)
        if "Dropout" in bases:
            chance = vars(layer).get("p")
            return "dropout" if isinstance(chance, int | float) and chance > 0 else ""
        return "batch norm" if "BatchNorm" in bases and "Frozen" not in bases else ""

    def running_variances(self, model: object) -> Iterator[tuple[str, Tensor]]:
        for layer, path in descendants(model, self.sublayers):
            if self.depends_on_mode(layer) == "batch norm":
                variance = getattr(layer, "running_var", getattr(layer, "_variance", None))
                if variance is not None and self.is_readable(variance):
                    yield type(model).__name__ + path, variance

    def outside_layers(self, stack: RawStack) -> RawStack:
        calls = [depth for depth, (code, _) in enumerate(stack) if code is self.layer_call]
        return stack[calls[-1] + 1 :] if calls else stack

    def models(self) -> Iterable[object]:
        return self.layer_paths.outermost.values()

    def called_layer(self, frame: FrameType) -> object:
        """The layer that a frame of `layer_call` is calling."""
        return frame.f_locals["self"]

    def element_sources(self, node: GraphNode, operand: Port) -> Mapping[Port, Array] | None:
        return None

    def is_readable(self, tensor: Tensor) -> bool:
        return True

    def original(self, tensor: Tensor) -> Tensor:
        reference = self.originals.get(tensor)
        found = reference() if reference else None
        return tensor if found is None else found

    def read_together(self, scalars: Sequence[Tensor], others: Sequence[Tensor]) -> list[float]:
        return [*(float(self.array(it).item()) for it in scalars), *map(self.norm, others)]

    def sample(self, tensors: Sequence[Tensor]) -> list[Array]:
        return [values.flat[:: sample_stride(values.size)] for values in map(self.array, tensors)]

    def on_device(self, tensor: Tensor) -> tuple[Any, Any]:
        return np, self.array(tensor)

    def computes_in(self, tensor: Tensor, op: OpKind) -> str:
        return ""

    def label(self, tensor: Tensor) -> str:
        """What to call a parameter that no variable holds."""
        shape, dtype = self.layout(tensor)
        return f"an unnamed {dtype}{list(shape)}"

    def number(self, node: GraphNode) -> GraphNode:
        """Count a node that has just been made as the next call of its op."""
        node.number = self._calls[node.op.name] = self._calls[node.op.name] + 1
        return node


def sample_stride(size: int) -> int:
    """It is odd, since an even one would often pick the same column of every row."""
    return size // _SAMPLED | 1


def mirror(
    start: _Native,
    known: Callable[[_Native], GraphNode | None],
    describe: Callable[[_Native], GraphNode],
    following: Callable[[_Native], Iterable[_Native]],
) -> list[GraphNode]:
    """Make a `GraphNode` for the framework's node `start` and each one behind it that has none.

    `describe` makes one, and must also make it `known`.
    """
    fresh = [] if known(start) else [(start, describe(start))]
    for native, node in fresh:
        targets = []
        for other in following(native):
            if (target := known(other)) is None:
                fresh.append((other, target := describe(other)))
            targets.append(target)
        node.next = targets
    return [node for _, node in fresh]
