"""What Paddle's and PyTorch's readers must offer beyond `TensorReader`, and what they share."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import repeat
from types import FrameType
from typing import Any, ClassVar, NamedTuple

from sot_notebook.diagnosis.events import Array, GraphNode, Operands, Tensor
from sot_notebook.producers.layers import LayerClass, unwrapped
from sot_notebook.producers.reader import BaseReader
from sot_notebook.support.frames import RawStack, calling_stack
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import OwnReference, WeakIdentityMap


class CallSite(NamedTuple):
    """Where a forward call was made. An empty stack means that this was not observed."""

    stack: RawStack
    layer: str = ""
    layer_id: int = 0


class FrameworkReader(BaseReader):
    """Reads the tensors, nodes and layers of a framework whose ops are written in C++."""

    layers: ClassVar[LayerClass]
    plumbing: ClassVar[tuple[str, ...]]
    """The ends of the names of files that only pass a call on, which a stack is better without."""
    optimizer_folder: ClassVar[str]
    other_gaps: ClassVar[str] = ""
    """Ends the note on nodes with no line: how else this framework can make one."""
    grad_enabled: Callable[[], bool]
    no_grad: Callable[[], AbstractContextManager[object]]

    def __init__(self) -> None:
        super().__init__()
        self.replayed_site: CallSite | None = None
        """During a replay, where the program made the call that is being repeated."""
        self._paths: WeakIdentityMap[dict[int, str]] = WeakIdentityMap()
        self._stepped: dict[int, tuple[OwnReference[Tensor], RawStack]] = {}

    @abc.abstractmethod
    def is_leaf(self, tensor: Tensor) -> bool: ...

    @abc.abstractmethod
    def store_write(self, tensor: Tensor, stack: RawStack) -> None:
        """Make `stack` the tensor's `last_write`."""

    @abc.abstractmethod
    def new_nodes(
        self, outputs: Sequence[Tensor], inputs: Operands, at: CallSite
    ) -> list[GraphNode]:
        """Mirror the nodes that a call has just made, that of its outputs first."""

    @abc.abstractmethod
    def running_statistics(
        self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Sequence[Tensor | None]:
        """The arguments of a normalising op that this call updates, and does not compute with."""

    @abc.abstractmethod
    def like(self, tensor: Tensor, values: Array) -> Tensor:
        """A constant with the tensor's dtype and device."""

    def gradients(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        """The `gradient` of each of these leaves that has one."""
        return [it for it in map(self.gradient, leaves) if it is not None]

    def note_write(self, tensor: Tensor, stack: RawStack) -> None:
        if self._stepped:
            self.store_steps()
        self.store_write(tensor, stack)

    def note_step(self, parameters: Sequence[Tensor], stack: RawStack) -> None:
        """Note a write to each parameter cheaply. `store_steps` makes it their `last_write`."""
        writes = zip(map(OwnReference, parameters), repeat(stack))
        self._stepped.update(zip(map(id, parameters), writes, strict=True))

    @property
    def last_write_was_step(self) -> bool:
        """Whether no in-place write has come since an optimizer's step was noted."""
        return bool(self._stepped)

    def store_steps(self) -> None:
        stepped, self._stepped = self._stepped, {}
        for reference, stack in stepped.values():
            if (parameter := reference()) is not None and self.is_readable(parameter):
                self.store_write(parameter, stack)

    def sublayers(self, layer: Any) -> Iterable[tuple[str, object]]:
        return self.layers.sublayers(layer)

    def own_parameters(self, layer: Any) -> Iterable[tuple[str, Tensor]]:
        return self.layers.parameters(layer)

    def called_layer(self, frame: FrameType) -> object:
        return unwrapped(super().called_layer(frame))

    def calling_stack(self) -> RawStack:
        """The stack of the program's call that is being reported."""
        return self.replayed_site.stack if self.replayed_site else calling_stack()

    def call_site(self, frame: FrameType) -> CallSite:
        """The stack from `frame` outwards, and the layer that it is in."""
        if self.replayed_site:
            return self.replayed_site
        frame = self.past_plumbing(frame)
        # As `capture` does, but every op pays for this, so the layers are counted on the way.
        stack, layer_call, innermost, depth = [], self.layers.call, frame, 0
        outer: FrameType | None = frame
        while outer is not None:
            code = outer.f_code
            stack.append((code, outer.f_lasti))
            if code is layer_call:
                innermost, depth = innermost if depth else outer, depth + 1
            outer = None if code.co_name == "<module>" else outer.f_back
        if not depth:
            return CallSite(stack)
        layer = innermost.f_locals["self"]
        # A layer has another path when it is called from outside its model.
        by_depth = self._paths.get(layer) or self._paths.get_or_make(layer, lambda _: {})
        if depth not in by_depth:
            by_depth[depth] = self.layer_paths.path(self.layers.running())
        return CallSite(stack, by_depth[depth], id(layer))

    def is_at(self, site: CallSite, frame: Any) -> bool:
        """Whether `call_site` would give this stack again. Checking is quicker than taking it."""
        if frame.f_code is not site.stack[0][0]:
            frame = self.past_plumbing(frame)
        for code, offset in site.stack:
            if frame is None or frame.f_lasti != offset or frame.f_code is not code:
                return False
            frame = frame.f_back
        return True

    def is_in_layer(self, site: CallSite, frame: Any) -> bool:
        """Whether a frame that `is_at` a site in a layer is in that very layer."""
        while frame.f_code is not self.layer_call:
            frame = frame.f_back
        return id(frame.f_locals["self"]) == site.layer_id

    def past_plumbing(self, frame: FrameType) -> FrameType:
        while frame.f_code.co_filename.endswith(self.plumbing) and frame.f_back is not None:
            frame = frame.f_back
        return frame
