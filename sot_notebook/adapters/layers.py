"""Names a running layer by its path from the model, such as `Net.blocks[1].gate`."""

import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, TypeAlias

Descendants: TypeAlias = Callable[[Any], Iterable[tuple[str, object]]]
"""A framework's `named_modules` or `named_sublayers`."""


def layer_path(chain: Sequence[object], descendants: Descendants) -> str:
    """The path of the last layer in `chain`, from the first one that contains it."""
    if not chain:
        return ""
    *outer, layer = chain
    for model in outer:
        for dotted, candidate in descendants(model):
            if candidate is layer and dotted:
                return type(model).__name__ + accessors(dotted)
    return type(layer).__name__


def accessors(dotted: str) -> str:
    """`blocks.1.gate` as `.blocks[1].gate`."""
    return "".join(accessor(name) for name in dotted.split(".") if name)


def accessor(name: str) -> str:
    """How a user would reach the sublayer that is registered under `name`."""
    if name.isidentifier():
        return f".{name}"
    return f"[{name}]" if name.isdigit() else f"[{name!r}]"


def running_layers(calls: Container[str], filename: str) -> list[object]:
    """The layers that this thread is inside, outermost first.

    They are the `self` of the framework's methods named in `calls`, from `filename`. The user's
    frames are left alone, since reading a frame's locals keeps them alive for longer.
    """

    def is_call(code: CodeType) -> bool:
        return code.co_name in calls and code.co_filename == filename

    return [frame.f_locals["self"] for frame in running_frames() if is_call(frame.f_code)][::-1]


def running_frames() -> Iterator[FrameType]:
    """This thread's frames, innermost first."""
    frame = sys._getframe().f_back
    while frame is not None:
        yield frame
        frame = frame.f_back
