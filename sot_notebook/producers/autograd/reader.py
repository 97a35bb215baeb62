"""The part of `diagnosis.Framework` that is the same for Paddle and PyTorch."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, ClassVar

from sot_notebook.diagnosis import GradNode
from sot_notebook.diagnosis.events import Array, Layout, Tensor
from sot_notebook.producers.autograd.nodes import Node, Place
from sot_notebook.producers.layers import LayerClass
from sot_notebook.support.frames import RawStack, capture
from sot_notebook.support.layers import LayerPaths, descendants
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import WeakIdentityMap


class Reader(abc.ABC):
    """Reads one framework's tensors, nodes and layers, for one run."""

    tensor_type: ClassVar[type]
    layers: ClassVar[LayerClass]
    plumbing: ClassVar[tuple[str, ...]]
    """The ends of the names of files that only pass a call on, which a stack is better without."""
    optimizers: ClassVar[str]
    """The folder of the framework's optimizers."""
    uncompiled: ClassVar[str]
    """The call after which compiled code runs as it was written."""

    def __init__(self) -> None:
        self._paths: WeakIdentityMap[str] = WeakIdentityMap()
        self._finder = LayerPaths(self.layers.sublayers)

    @abc.abstractmethod
    def norm(self, tensor: Tensor) -> float: ...

    @abc.abstractmethod
    def array(self, tensor: Tensor) -> Array: ...

    @abc.abstractmethod
    def layout(self, tensor: Tensor) -> Layout: ...

    @abc.abstractmethod
    def node(self, tensor: Tensor) -> Node | None: ...

    @abc.abstractmethod
    def is_leaf(self, tensor: Tensor) -> bool: ...

    @abc.abstractmethod
    def operands(self, node: GradNode) -> Mapping[str, Tensor | float]: ...

    @abc.abstractmethod
    def last_write(self, tensor: Tensor) -> RawStack | None: ...

    @abc.abstractmethod
    def note_write(self, tensor: Tensor, stack: RawStack) -> None: ...

    @abc.abstractmethod
    def is_readable(self, tensor: Tensor) -> bool:
        """Whether it is an ordinary dense tensor with values."""

    @abc.abstractmethod
    def claim(
        self, outputs: Sequence[Tensor], inputs: Mapping[str, Tensor | float], place: Place
    ) -> list[Node]:
        """The nodes that a call has just made, that of its outputs first."""

    @abc.abstractmethod
    def running_statistics(
        self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Sequence[Tensor | None]:
        """The arguments of a normalising op that this call updates, and does not compute with."""

    @abc.abstractmethod
    def like(self, tensor: Tensor, values: Array) -> Tensor:
        """A constant with the tensor's dtype and device."""

    @abc.abstractmethod
    def grad_enabled(self) -> bool: ...

    @abc.abstractmethod
    def no_grad(self) -> AbstractContextManager[object]: ...

    def parameters(self, holder: Any) -> Iterator[tuple[str, Tensor]]:
        # Not isinstance(), which would read the holder's __class__ property.
        if issubclass(type(holder), self.tensor_type):
            yield "", holder
        elif issubclass(type(holder), self.layers.base):
            for layer, path in descendants(holder, self.layers.sublayers):
                for step, tensor in self.layers.parameters(layer):
                    yield (path + step).removeprefix("."), tensor

    def caller(self, frame: FrameType) -> FrameType:
        """The first frame from `frame` outwards that does more than pass a call on."""
        while frame.f_back is not None and frame.f_code.co_filename.endswith(self.plumbing):
            frame = frame.f_back
        return frame

    def place(self, frame: FrameType) -> Place:
        """The stack from `frame` outwards, and the layer that it is in."""
        frame = self.caller(frame)
        stack = capture(frame)
        for depth, (code, _) in enumerate(stack):
            if code is self.layers.call:
                layer = _outwards(frame, depth).f_locals["self"]
                find = lambda _: self._finder.path(self.layers.running())  # noqa: E731
                return Place(stack, self._paths.get_or_make(layer, find))
        return Place(stack)

    def label(self, tensor: Tensor) -> str:
        """What to call a parameter that no variable holds."""
        shape, dtype = self.layout(tensor)
        return f"an unnamed {dtype}{list(shape)} tensor"


def _outwards(frame: FrameType, steps: int) -> FrameType:
    for _ in range(steps):
        frame = frame.f_back or frame
    return frame
