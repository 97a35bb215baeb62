"""Reads the built-in engine's tensors and nodes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sot_notebook.diagnosis.events import Array, GraphNode, Layout, Operands
from sot_notebook.diagnosis.ops import OpKind, OpTable
from sot_notebook.engine.autograd.sketches import Sketch, saved_layouts
from sot_notebook.engine.core.devices import backend
from sot_notebook.engine.core.nodes import AccumulationNode, GradNode, OpNode
from sot_notebook.engine.core.state import LayerChain
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn import paths
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.ops import arithmetic
from sot_notebook.engine.ops.table import QUIET, Op
from sot_notebook.producers.reader import BaseReader, mirror
from sot_notebook.support.frames import OWN_FOLDER, RawStack
from sot_notebook.support.weak import WeakIdentityMap

OPS = OpTable(
    OWN_FOLDER,
    {
        "divide": "div_scale",
        "pow": "elementwise_pow",
        "norm": "p_norm",
        "getitem": "index_elementwise_get",
        "cross_entropy": "cross_entropy_with_softmax softmax_with_cross_entropy",
    },
)

# These save their result alone, but it is their input that a user wants to be told.
_SHOWS_INPUT = frozenset({"sqrt", "rsqrt", "exp", "reciprocal"})
_ARITHMETIC = ("exponent", "divisor", "scale", "bias")
_WITH_NUMBER = {
    arithmetic.add_number: ("add", "bias"),
    arithmetic.subtract_number: ("subtract", "bias"),
    arithmetic.multiply_by_number: ("multiply", "scale"),
}


class EngineReader(BaseReader):
    """The engine's `TensorReader`, for one run."""

    ops = OPS
    tensor_type, layer_type, layer_call = Tensor, Layer, Layer.__call__.__code__
    how_to_disable_compiler = ""  # Its compiled code hides no op.

    def __init__(self) -> None:
        super().__init__()
        self.running: GradNode | None = None
        """The node whose gradients are being reported."""
        self._nodes: WeakIdentityMap[GraphNode] = WeakIdentityMap()
        self._inputs: WeakIdentityMap[Tensor] = WeakIdentityMap()
        self._paths: WeakIdentityMap[tuple[list[int], str]] = WeakIdentityMap()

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

    def node(self, tensor: Tensor) -> GraphNode | None:
        return None if tensor._edge is None else self.mirrored(tensor._edge[0])

    def gradient(self, parameter: Tensor) -> Tensor | None:
        return parameter._grad

    def discard_gradient(self, parameter: Tensor) -> None:
        parameter.clear_gradient(False)

    def is_trainable(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient

    def operands(self, node: GraphNode) -> Operands:
        running = self.running
        assert running is not None
        kept = self._inputs.get(running)
        intact = kept is not None and kept._shared().written_at < running.sequence
        numbers = as_written(running.op, running.attrs)[1] if isinstance(running, OpNode) else {}
        return ({"x": kept} if intact else {}) | running.saved() | numbers

    def last_write(self, tensor: Tensor) -> RawStack | None:
        return tensor._storage.written_by or None if tensor._storage is not None else None

    def sublayers(self, layer: Layer) -> list[tuple[str, Any]]:
        return paths.sublayers(layer)

    def own_parameters(self, layer: Layer) -> list[tuple[str, Any]]:
        return paths.members(layer, Tensor)

    def label(self, tensor: Tensor | None) -> str:
        return "a deleted tensor" if tensor is None else tensor.name or super().label(tensor)

    def mirrored(self, native: GradNode) -> GraphNode:
        """The stand-in for one of the engine's nodes, made on first sight."""
        known = self._nodes.get
        return known(native) or mirror(native, known, self._describe, _following)[0]

    def made(self, native: GradNode, inputs: Any) -> GraphNode:
        """The stand-in for a node that has just been made from `inputs`."""
        node = self._describe(native)
        node.next = [self.mirrored(edge[0]) for edge in native.edges if edge is not None]
        if node.op.name in _SHOWS_INPUT and not node.custom:
            self._inputs[native] = inputs[0]._alias()
        return self.number(node)

    def from_sketch(self, sketch: Sketch, earlier: list[GraphNode]) -> GraphNode:
        """The stand-in for a node of a failed pass, given those of the nodes before it."""
        behind = [earlier[index] for index in sketch.next]
        layer, label = self.path(sketch.layer_chain()), sketch.leaf and self.label(sketch.leaf())
        start = sketch.name, OPS.kind(sketch.op), sketch.stack, behind, layer, sketch.saved
        return GraphNode(*start, parameter=sketch.leaf, label=label or "")

    def drop_input(self, native: GradNode) -> None:
        self._inputs.discard(native)

    def close(self) -> None:
        for table in (self._nodes, self._inputs, self._paths):
            table.clear()

    def _describe(self, native: GradNode) -> GraphNode:
        is_op, name = isinstance(native, OpNode), native.op_name()
        node = GraphNode(native.name(), OPS.kind(name) if is_op else OpKind(name), native.stack)
        if isinstance(native, AccumulationNode):
            node.parameter, node.label = native.leaf, self.label(native.leaf())
        else:
            node.saved = None if native.freed_by is not None else saved_layouts(native)
            node.layer, node.custom = self.path(native.layers), not is_op
        self._nodes[native] = node
        return node

    def path(self, chain: LayerChain) -> str:
        """The path of the innermost layer of `chain`."""
        if chain is None:
            return ""
        running = paths.outermost_first(chain)
        known, callers = self._paths.get(chain[0]), [*map(id, running)]
        if known is None or known[0] != callers:
            known = self._paths[chain[0]] = callers, self.layer_paths.path(running)
        return known[1]


def as_written(op: Op, attrs: Mapping[str, Any]) -> tuple[OpKind, dict[str, float]]:
    """A primitive as the user wrote it, with the attributes that take part in its arithmetic."""
    if found := _WITH_NUMBER.get(op):
        return OPS.kind(found[0]), {found[1]: attrs[found[1]]}
    numbers = {k: v for k, v in attrs.items() if isinstance(v, float) or k in _ARITHMETIC}
    return OPS.kind(op.name), numbers


def _following(native: GradNode) -> Iterator[GradNode]:
    return (edge[0] for edge in native.edges if edge is not None)
