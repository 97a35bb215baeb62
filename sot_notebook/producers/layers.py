"""Reads the layers of Paddle and PyTorch, which keep their members in the same way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from sot_notebook.support.frames import running_frames
from sot_notebook.support.layers import LayerPaths, accessor


@dataclass(frozen=True)
class LayerClass:
    """One framework's base class of layers. Users override its methods, so we read its tables."""

    base: type
    call: CodeType
    """The code of the method that calls a layer's `forward`."""
    sublayer_table: str

    def sublayers(self, layer: object) -> Iterator[tuple[str, Any]]:
        return ((step, unwrapped(held)) for step, held in _members(layer, self.sublayer_table))

    def parameters(self, layer: object) -> Iterator[tuple[str, Any]]:
        return _members(layer, "_parameters")

    def running(self) -> list[object]:
        """The layers that this thread is inside, outermost first."""
        # Only the framework's frames are read: reading a frame's locals keeps them alive.
        calls = (frame for frame in running_frames() if frame.f_code is self.call)
        return [unwrapped(frame.f_locals["self"]) for frame in calls][::-1]

    def path(self, inlined: Sequence[object]) -> str:
        """The path of the last layer that a compiler has `inlined` into the running ones."""
        return LayerPaths(self.sublayers).path([*self.running(), *map(unwrapped, inlined)])


def _members(layer: object, table: str) -> Iterator[tuple[str, Any]]:
    held = vars(unwrapped(layer)).get(table, {}).items()
    return ((accessor(name), member) for name, member in held if member is not None)


def unwrapped(layer: object) -> object:
    """`torch.compile` keeps the user's model in a wrapper, under a name that they never wrote."""
    return vars(layer).get("_modules", {}).get("_orig_mod", layer)
