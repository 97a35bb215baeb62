"""The part of `diagnosis.Framework` that is the same for Paddle and PyTorch."""

import abc
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any, ClassVar

from sot_notebook.adapters.autograd.nodes import Node, Place
from sot_notebook.adapters.layers import accessors, running_layers
from sot_notebook.adapters.patches import Function
from sot_notebook.diagnosis import GradNode
from sot_notebook.diagnosis.events import Array, Layout, Tensor
from sot_notebook.diagnosis.identity import Notes
from sot_notebook.trace.stacks import RawStack, capture


class Reader(abc.ABC):
    """Reads one framework's tensors, nodes and layers, for one run."""

    tensor_type: ClassVar[type]
    layer_type: ClassVar[type]
    layer_calls: ClassVar[tuple[Container[str], str]]
    """The names of the methods that call a layer's `forward`, and their file."""
    plumbing: ClassVar[tuple[str, ...]]
    """The ends of the names of files that only pass a call on, which a stack is better without."""
    sublayers: ClassVar[str]
    """The attribute under which a layer keeps its sublayers."""
    optimizers: ClassVar[str]
    """The folder of the framework's optimizers."""
    uncompiled: ClassVar[str]
    """The call after which compiled code runs as it was written."""

    def __init__(self) -> None:
        self._paths: Notes[str] = Notes()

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
        elif issubclass(type(holder), self.layer_type):
            for dotted, layer in self._descendants(holder):
                for name, tensor in vars(layer).get("_parameters", {}).items():
                    if tensor is not None:
                        yield accessors(f"{dotted}.{name}").removeprefix("."), tensor

    def caller(self, frame: FrameType) -> FrameType:
        """The first frame from `frame` outwards that does more than pass a call on."""
        while frame.f_back is not None and frame.f_code.co_filename.endswith(self.plumbing):
            frame = frame.f_back
        return frame

    def place(self, frame: FrameType) -> Place:
        """The stack from `frame` outwards, and the layer that it is in."""
        frame = self.caller(frame)
        stack = capture(frame)
        names, filename = self.layer_calls
        for depth, (code, _) in enumerate(stack):
            if code.co_name in names and code.co_filename == filename:
                return Place(stack, self._path(_outwards(frame, depth).f_locals["self"]))
        return Place(stack)

    def _path(self, layer: object) -> str:
        return self._paths.get(layer) or self._find_path(layer)

    def _find_path(self, layer: object) -> str:
        """Names all the layers of the outermost running model that has this one, in one walk."""
        for model in running_layers(*self.layer_calls):
            found = self._descendants(model)
            unwrapped = [inner for dotted, inner in found if not dotted][-1]
            root = self._paths.get(model) or type(unwrapped).__name__
            for dotted, inner in found:
                if self._paths.get(inner) is None:
                    self._paths.set(inner, root + accessors(dotted))
            if path := self._paths.get(layer):
                return path
        return type(layer).__name__

    def _descendants(self, root: object) -> list[tuple[str, object]]:
        """Read from the layers' own tables, since users override the methods that list them."""
        found, seen = [("", root)], {id(root)}
        for path, layer in found:
            for name, child in vars(layer).get(self.sublayers, {}).items():
                if child is not None and id(child) not in seen:
                    seen.add(id(child))
                    # torch.compile keeps the user's model under a name that they never wrote.
                    step = path if name == "_orig_mod" else f"{path}.{name}".removeprefix(".")
                    found.append((step, child))
        return found

    def label(self, tensor: Tensor) -> str:
        """What to call a parameter that no variable holds."""
        shape, dtype = self.layout(tensor)
        return f"an unnamed {dtype}{list(shape)} tensor"


def _outwards(frame: FrameType, steps: int) -> FrameType:
    for _ in range(steps):
        frame = frame.f_back or frame
    return frame
