"""The engine's tensors and nodes, as the diagnosis reads them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any
from weakref import ref

import numpy as np

from sot_notebook import diagnosis
from sot_notebook.diagnosis.events import Array, Layout
from sot_notebook.engine.autograd.sketches import saved_layouts
from sot_notebook.engine.core.devices import backend
from sot_notebook.engine.core.nodes import AccumulationNode, GradNode, OpNode
from sot_notebook.engine.core.state import LayerChain
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.nn.paths import members, outermost_first, sublayers
from sot_notebook.engine.ops import arithmetic
from sot_notebook.engine.ops.table import QUIET, Op
from sot_notebook.support.frames import RawStack
from sot_notebook.support.layers import LayerPaths, descendants
from sot_notebook.support.weak import WeakIdentityMap

# These save their result alone, but it is their input that a user wants to be told.
_SHOWS_INPUT = frozenset({"sqrt", "rsqrt", "exp", "reciprocal"})
_ARITHMETIC = ("exponent", "divisor", "scale", "bias")
_SCALINGS = {
    arithmetic.add_number: ("add", "bias"),
    arithmetic.subtract_number: ("subtract", "bias"),
    arithmetic.multiply_by_number: ("multiply", "scale"),
}


class Reader:
    """The engine's `diagnosis.Framework`, for one run."""

    def __init__(self) -> None:
        self.running: GradNode | None = None
        """The node whose gradients are being reported."""
        # Weak dictionaries, made by hand so that no Python runs to look up or to drop an entry.
        self._records: dict[ref[GradNode], diagnosis.GradNode] = {}
        self._inputs: dict[ref[GradNode], Tensor] = {}
        self._paths: WeakIdentityMap[tuple[list[int], str]] = WeakIdentityMap()
        self._atlas = LayerPaths(sublayers)

    def norm(self, tensor: Tensor) -> float:
        array = tensor._array
        if type(array) is not np.ndarray or not tensor._dtype.is_plain:
            if not tensor._dtype.is_floating:
                return 0.0
            if type(array) is not np.ndarray:
                return math.sqrt(backend().summarize(array).squares)
            array = self.array(tensor)
        flat = array.ravel("K")
        return math.sqrt(QUIET.copy().run(flat.dot, flat))

    def array(self, tensor: Tensor) -> Array:
        values: Array = tensor._read()
        return values.astype(np.float32) if tensor._dtype.is_half else values

    def layout(self, tensor: Tensor) -> Layout:
        return tensor._array.shape, tensor._dtype.name

    def node(self, tensor: Tensor) -> diagnosis.GradNode | None:
        return None if tensor._edge is None else self.record(tensor._edge[0])

    def operands(self, node: diagnosis.GradNode) -> Mapping[str, Tensor | float]:
        running = self.running
        assert running is not None
        kept = self._inputs.get(ref(running))
        intact = kept is not None and kept._shared().written_at < running.sequence
        operands: dict[str, Tensor | float] = {"x": kept} if kept is not None and intact else {}
        operands.update(running.saved())
        if isinstance(running, OpNode):
            operands.update(spelled(running.op, running.attrs)[1])
        return operands

    def last_write(self, tensor: Tensor) -> RawStack | None:
        return tensor._storage.written_by or None if tensor._storage is not None else None

    def parameters(self, holder: Any) -> Iterator[tuple[str, Tensor]]:
        # Not isinstance(), which would read the holder's __class__ property.
        if issubclass(type(holder), Tensor):
            yield "", holder
        elif issubclass(type(holder), Layer):
            for layer, path in descendants(holder, sublayers):
                for step, held in members(layer, Tensor):
                    yield (path + step).removeprefix("."), held

    def record(self, node: GradNode) -> diagnosis.GradNode:
        """The stand-in for `node`, made on first sight, as are those of the nodes behind it."""
        records = self._records
        if known := records.get(ref(node)):
            return known
        unfinished = [node]
        while unfinished:
            behind = [edge[0] for edge in unfinished[-1].edges if edge]
            if unknown := [other for other in behind if ref(other) not in records]:
                unfinished += unknown
            elif ref(current := unfinished.pop()) not in records:
                self._describe(current)
        return records[ref(node)]

    def made(self, node: OpNode, first_input: Tensor) -> diagnosis.GradNode:
        """The stand-in for a node that was made just now."""
        if node.op.name in _SHOWS_INPUT:
            self._inputs[ref(node, self._inputs.pop)] = first_input._alias()
        return self._describe(node)

    def drop_input(self, node: GradNode) -> None:
        self._inputs.pop(ref(node), None)

    def close(self) -> None:
        for notes in (self._records, self._inputs, self._paths):
            notes.clear()

    def _describe(self, node: GradNode) -> diagnosis.GradNode:
        if isinstance(node, AccumulationNode):
            label = leaf_label(node.leaf())
            record = diagnosis.GradNode(node.name(), "", node.stack, leaf=node.leaf, label=label)
        else:
            behind = []
            for edge in node.edges:
                if edge is not None:
                    behind.append(self._records.get(ref(edge[0])) or self.record(edge[0]))
            saved = None if node.freed_by is not None else saved_layouts(node)
            layer = self._path(node.layers)
            record = diagnosis.GradNode(
                node.name(), node.op_name(), node.stack, behind, layer, saved
            )
            record.custom = not isinstance(node, OpNode)
        self._records[ref(node, self._records.pop)] = record
        return record

    def _path(self, chain: LayerChain) -> str:
        if chain is None:
            return ""
        callers, outer = [], chain[1]
        while outer is not None:
            callers.append(id(outer[0]))
            outer = outer[1]
        known = self._paths.get(chain[0])
        if known is None or known[0] != callers:
            known = callers, self._atlas.path(outermost_first(chain))
            self._paths[chain[0]] = known
        return known[1]


def spelled(op: Op, attrs: Mapping[str, Any]) -> tuple[str, dict[str, float]]:
    """An op's name, and the attributes that take part in its arithmetic."""
    if not attrs:
        return op.name, {}
    if scaling := _SCALINGS.get(op):
        return scaling[0], {scaling[1]: attrs[scaling[1]]}
    return op.name, {k: v for k, v in attrs.items() if isinstance(v, float) or k in _ARITHMETIC}


def leaf_label(leaf: Tensor | None) -> str:
    """What to call a parameter that no variable holds."""
    return "a deleted tensor" if leaf is None else leaf.name or f"an unnamed {describe(leaf)}"
