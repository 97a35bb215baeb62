"""Finds what the user calls each parameter, without running any of their code."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from types import FrameType, GetSetDescriptorType, ModuleType
from typing import NamedTuple

from sot_notebook.diagnosis.events import GraphNode, Tensor
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import capture, is_library, running_frames
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.support.words import listed

_LONGEST_CONTAINER = 256
_MOST_LISTED = 3


class _Holder(NamedTuple):
    """A variable or a model, and the names of its trainable parameters."""

    name: str
    trainable: list[str]


class ParameterNames:
    """Names each parameter by a variable that holds it, such as `encoder.weight`.

    If none does, it is named from the class of the model that ran it: `Net.encoder.weight`.
    """

    def __init__(self, reader: TensorReader) -> None:
        self.finished_frames: list[FrameType] = []
        """Frames to search besides the running ones, such as those of a traceback."""
        self._reader = reader
        self._names: WeakIdentityMap[str] = WeakIdentityMap()
        self._holders: WeakIdentityMap[_Holder] = WeakIdentityMap()

    def of(self, node: GraphNode) -> str:
        """A parameter's name, or for any other node that of its forward call, such as `add3`."""
        if node.parameter is None:
            return f"{node.op.name}{node.number or ''}"
        return self._names.get(node) or node.label

    def known(self, node: GraphNode) -> str:
        """A parameter's name, or nothing if neither a variable nor a model holds it."""
        return self._names.get(node) or ""

    def layer_of(self, node: GraphNode) -> str:
        """The layer that a parameter belongs to. One that no layer holds stands for itself."""
        name = self.of(node)
        return re.sub(r"\.\w+$", "", name)

    def rename(self, node: GraphNode, name: str) -> None:
        self._names[node] = name
        self._holders.discard(node)

    def without_unnamed(self, nodes: Sequence[GraphNode]) -> Sequence[GraphNode]:
        """Beside a model's parameters, a leaf that nothing holds is a library's own business."""
        return [node for node in nodes if self.known(node)] or nodes

    def summary(self, nodes: Sequence[GraphNode]) -> str:
        """Many parameters in a few words, such as "all 12 LoRA parameters of model"."""
        groups: dict[str, tuple[_Holder, list[str]]] = {}
        for node in nodes:
            holder = self._holders.get(node) or _Holder(node.label, [node.label])
            groups.setdefault(holder.name, (holder, []))[1].append(self.of(node))
        if len(nodes) <= _MOST_LISTED or len(groups) > _MOST_LISTED:
            return ""
        return listed([_group(*groups[name]) for name in sorted(groups)])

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
        holders = [
            (name, list(self._reader.parameters(value)), direct)
            for name, value, direct in self._in_scope()
        ]
        # The whole model comes before a loop's `layer`, and any layer before a loop's `p`.
        holders.sort(key=lambda holder: (-sum(bool(path) for path, _ in holder[1]), not holder[2]))
        for name, parameters, _ in holders:
            self._name(wanted, name, parameters)
        for model in self._reader.models() if wanted else ():
            self._name(wanted, type(model).__name__, list(self._reader.parameters(model)))

    def variable_of(self, tensor: Tensor | None) -> str:
        """What the user's code that is running calls a tensor, if anything."""
        found = (it for it in self._in_scope() if tensor is not None and it[1] is tensor)
        return max(found, key=lambda it: it[2], default=("",))[0]

    def _in_scope(self) -> Iterator[tuple[str, object, bool]]:
        caller = sys._getframe(1)
        running = list(running_frames(caller))[: len(capture(caller))]
        return _candidates(_variables([*reversed(running), *self.finished_frames]))

    def _name(
        self, wanted: dict[int, GraphNode], name: str, parameters: list[tuple[str, Tensor]]
    ) -> None:
        """Name the `wanted` parameters that are among those of one holder."""
        holder = _Holder(name, [])
        is_wanted = any(id(tensor) in wanted for _, tensor in parameters)
        for path, tensor in parameters if is_wanted else ():
            whole = name + ("." if path[:1].isalpha() else "") + path
            if self._reader.is_trainable(tensor):
                holder.trainable.append(whole)
            if (found := wanted.pop(id(tensor), None)) is not None:
                self._names[found], self._holders[found] = whole, holder


def _group(holder: _Holder, names: list[str]) -> str:
    """Some parameters of one holder, by the smallest layer that has them all."""
    if len(names) == 1:
        return names[0]
    steps = [re.split(r"(?=[.\[])", name.removeprefix(holder.name))[:-1] for name in names]
    is_all = len(names) >= len(holder.trainable)
    shared = takewhile(lambda step: len(set(step)) == 1, zip(*steps, strict=False))
    layer = holder.name + ("" if is_all else "".join(step[0] for step in shared))
    total = sum(name.startswith((f"{layer}.", f"{layer}[")) for name in holder.trainable)
    kind = "LoRA parameters" if all("lora_" in name.lower() for name in names) else "parameters"
    if len(names) < total:
        return f"{len(names):,} of the {total:,} trainable parameters of {layer}"
    return f"both {kind} of {layer}" if len(names) == 2 else f"all {len(names):,} {kind} of {layer}"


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
