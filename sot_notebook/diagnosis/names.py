"""Finds what the user calls each parameter, without running any of their code."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, GetSetDescriptorType, ModuleType

from sot_notebook.diagnosis.events import Framework, GradNode
from sot_notebook.support.frames import is_library

_LONGEST_CONTAINER = 256


def name_parameters(
    framework: Framework, leaves: Iterable[GradNode], frames: Iterable[FrameType]
) -> None:
    """Set each leaf's label to a variable that holds it in `frames`, outermost first."""
    wanted = {}
    for leaf in leaves:
        tensor = leaf.leaf() if leaf.leaf and not leaf.searched else None
        leaf.searched = True
        if tensor is not None:
            wanted[id(tensor)] = leaf
    if not wanted:
        return
    holders = [
        (name, list(framework.parameters(value)), direct)
        for name, value, direct in _candidates(_variables(frames))
    ]
    # The whole model comes before a loop's `layer`, and any layer before a loop's `p`.
    holders.sort(key=lambda holder: (-sum(bool(path) for path, _ in holder[1]), not holder[2]))
    for name, parameters, _ in holders:
        for path, tensor in parameters:
            leaf_of_tensor = wanted.pop(id(tensor), None)
            if leaf_of_tensor is not None:
                leaf_of_tensor.label = name + ("." if path[:1].isalpha() else "") + path


def running_frames() -> list[FrameType]:
    """The frames of the running cell or script, outermost first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        frames.append(frame)
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back
    return frames[::-1]


def _variables(frames: Iterable[FrameType]) -> Iterator[tuple[str, object]]:
    users = [frame for frame in frames if not is_library(frame.f_code.co_filename)]
    for namespace in {id(frame.f_globals): frame.f_globals for frame in users}.values():
        yield from list(namespace.items())
    for frame in users:
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            yield from _locals(frame)


def _locals(frame: FrameType) -> list[tuple[str, object]]:
    snapshot = frame.f_locals
    items = list(snapshot.items())
    # Before 3.13 the frame keeps this copy, and so would keep values that it has let go of.
    # The three references are the frame's, ours and the call's: the user holds no locals().
    if type(snapshot) is dict and sys.getrefcount(snapshot) == 3 and frame.f_trace is None:
        snapshot.clear()
    return items


def _candidates(variables: Iterable[tuple[str, object]]) -> Iterator[tuple[str, object, bool]]:
    """Each variable, and what it holds one level down."""
    for name, value in variables:
        if type(name) is str and not name.startswith(("_", ".")) and name not in ("In", "Out"):
            yield name, value, True
            yield from ((name + suffix, item, False) for suffix, item in _contents(value))


def _contents(value: object) -> list[tuple[str, object]]:
    if (type(value) is list or type(value) is tuple) and len(value) <= _LONGEST_CONTAINER:
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if type(value) is dict and len(value) <= _LONGEST_CONTAINER:
        return [(f"[{key!r}]", item) for key, item in value.items() if type(key) in (str, int)]
    if issubclass(type(value), type | ModuleType):
        return []
    bases = type.__dict__["__mro__"].__get__(type(value))
    found = (type.__dict__["__dict__"].__get__(base).get("__dict__") for base in bases)
    descriptor = next((item for item in found if item is not None), None)
    if type(descriptor) is not GetSetDescriptorType:
        return []
    attributes = dict.items(descriptor.__get__(value))
    return [(f".{key}", item) for key, item in attributes if type(key) is str and key[:1] != "_"]
