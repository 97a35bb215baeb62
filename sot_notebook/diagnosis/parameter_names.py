"""Finds what the user calls each parameter, without running any of their code."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, GetSetDescriptorType, ModuleType

from sot_notebook.diagnosis.events import GraphNode, TensorReader
from sot_notebook.support.frames import capture, is_library, running_frames
from sot_notebook.support.weak import WeakIdentityMap

_LONGEST_CONTAINER = 256


class ParameterNames:
    """Names each parameter by a variable that holds it, such as `encoder.weight`."""

    def __init__(self, reader: TensorReader) -> None:
        self.finished_frames: list[FrameType] = []
        """Frames to search besides the running ones, such as those of a traceback."""
        self._reader = reader
        self._names: WeakIdentityMap[str] = WeakIdentityMap()

    def of(self, node: GraphNode) -> str:
        """A parameter's name, or for any other node that of its forward call, such as `add3`."""
        if node.parameter is None:
            return f"{node.op.name}{node.number or ''}"
        return self._names.get(node) or node.label

    def with_owner(self, node: GraphNode) -> str:
        """A node's own name, and for a parameter's node which parameter that is."""
        return f"{node.name} of {self.of(node)}" if node.parameter else node.name

    def find(self, nodes: Iterable[GraphNode]) -> None:
        """Search the user's variables, while they still exist, for parameters not yet named."""
        wanted = {}
        for node in nodes:
            if node.parameter is not None and node not in self._names:
                self._names[node] = ""
                if (tensor := node.parameter()) is not None:
                    wanted[id(tensor)] = node
        if not wanted:
            return
        caller = sys._getframe(1)
        running = list(running_frames(caller))[: len(capture(caller))]
        variables = _variables([*reversed(running), *self.finished_frames])
        holders = [
            (name, list(self._reader.parameters(value)), direct)
            for name, value, direct in _candidates(variables)
        ]
        # The whole model comes before a loop's `layer`, and any layer before a loop's `p`.
        holders.sort(key=lambda holder: (-sum(bool(path) for path, _ in holder[1]), not holder[2]))
        for name, parameters, _ in holders:
            for path, tensor in parameters:
                if (found := wanted.pop(id(tensor), None)) is not None:
                    self._names[found] = name + ("." if path[:1].isalpha() else "") + path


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
