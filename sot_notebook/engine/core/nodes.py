"""The backward graph. Nodes point at the nodes that made their inputs."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from sys import _getframe
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from sot_notebook.engine.core.state import UNLISTED, LayerChain, state
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.ops.table import Op, Plan, Shape
from sot_notebook.support.frames import RawStack, capture

if TYPE_CHECKING:
    from sot_notebook.engine.core.tensor import Tensor

Edge: TypeAlias = tuple["GradNode", int]
"""Where a tensor's gradient goes: the node that made it, and which of its outputs it is."""
Gradients: TypeAlias = Sequence["Tensor | None"]
Hook: TypeAlias = Callable[["Tensor"], "Tensor | None"]
Phase: TypeAlias = Literal["hook", "derivative", "PyLayer", "accumulation", "stale", "freed"]
Mismatch: TypeAlias = Literal["count", "shape", ""]

_new = object.__new__

tick = itertools.count(1).__next__
"""Orders nodes and in-place writes. Edges always lead to an earlier node, and a saved tensor is
stale when it was written later than its node was made."""


class GradNode:
    """One step of the backward pass, and where in the forward pass it came from."""

    edges: Sequence[Edge | None]
    """One per input; None where no gradient is wanted."""
    outputs: Sequence[tuple[Shape, DType]]
    stack: RawStack
    layers: LayerChain
    sequence: int

    phase: Phase = "derivative"
    """What to call a failure in `derive`."""
    mismatch: Mismatch = ""
    """What was wrong with the gradients from the user's code, while that error is in flight."""
    hooks: dict[object, tuple[int, Hook]] | None = None
    """By handle: which output each is on, and the function."""
    retained: dict[int, weakref.ref[Tensor]] | None = None
    """The outputs that asked to keep their gradient."""
    freed_by: RawStack | None = None
    """The backward call that released the saved tensors."""
    journal: dict[str, Any] | None = None
    """The value of `state.fusing` while it runs. None if `derive` runs the user's code."""
    unique_name = ""
    """Such as `add1`, under `FLAGS_enable_unique_name`."""

    def __init__(
        self, edges: Sequence[Edge | None], outputs: Sequence[Tensor], stack: RawStack
    ) -> None:
        self.edges = edges
        self.outputs = [(output._array.shape, output._dtype) for output in outputs]
        self.stack = stack
        self.layers = state.layers
        self.sequence = tick()

    def __repr__(self) -> str:
        return f"<{self.name()}>"

    def name(self) -> str:
        raise NotImplementedError

    def op_name(self) -> str:
        """The forward op; empty for a leaf."""
        return ""

    @property
    def next_functions(self) -> list[GradNode | None]:
        return [edge and edge[0] for edge in self.edges]

    def saved(self) -> dict[str, Tensor]:
        """The tensors that `derive` will read, by name. Empty once freed."""
        return {}

    def is_stale(self) -> bool:
        """Whether a saved tensor has been written to since."""
        return self._any_written(self.saved().values())

    def _any_written(self, tensors: Iterable[Tensor | None]) -> bool:
        for tensor in tensors:
            storage = None if tensor is None else tensor._storage
            if storage is not None and storage.written_at > self.sequence:
                return True
        return False

    def derive(self, received: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        """The gradient for each of `wanted`, which is `edges` with some left out."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop the saved tensors."""


class AccumulationNode(GradNode):
    """The end of the graph at a leaf. Its stack is where the leaf began to want a gradient."""

    phase = "accumulation"
    journal = UNLISTED

    def __init__(self, leaf: Tensor, stack: RawStack) -> None:
        super().__init__((), (leaf,), stack)
        self.leaf = weakref.ref(leaf)

    def name(self) -> str:
        return "GradNodeAccumulation"

    def derive(self, received: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        return ()


class OpNode(GradNode):
    """The derivative of one primitive. `record` makes it."""

    op: Op
    plan: Plan
    attrs: Mapping[str, Any]
    operands: Sequence[Tensor | None]
    """The inputs, with None for those that no derivative needs."""
    result: Tensor | None = None
    """The output, if saved. It has no edge, so that node and tensor form no cycle."""
    shapes: Sequence[Shape] = ()
    journal: dict[str, Any] | None = UNLISTED

    def name(self) -> str:
        return f"{self.unique_name or self.op.name.title().replace('_', '')}GradNode"

    def op_name(self) -> str:
        return self.op.name

    def saved(self) -> dict[str, Tensor]:
        op, saved = self.op, {}
        for position, operand in enumerate(self.operands):
            if operand is not None:
                rest = position - len(op.inputs) + 1
                name = op.input_name(position)
                saved[f"{name}[{rest}]" if op.variadic and rest >= 0 else name] = operand
        if self.result is not None:
            saved["out"] = self.result
        return saved

    def is_stale(self) -> bool:
        return self._any_written((*self.operands, self.result))

    def derive(self, received: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        produced: list[Tensor | None] = [None] * len(wanted)
        for position, function, needs in self.plan.derivatives:
            if wanted[position] is None:
                continue
            arguments: list[Any] = [received[0]]
            for source, key in needs:
                if source == "input":
                    arguments.append(self.operands[key])
                elif source == "attribute":
                    arguments.append(self.attrs[key])
                elif source == "shape":
                    arguments.append(self.shapes[key])
                else:
                    arguments.append(key if source == "position" else self._output())
            produced[position] = function(*arguments)
        return produced

    def _output(self) -> Tensor:
        assert self.result is not None
        return self.result._alias((self, 0)) if state.grad_enabled else self.result

    def release(self) -> None:
        self.operands, self.result = (), None


def record(
    op: Op,
    plan: Plan,
    inputs: Sequence[Tensor],
    attrs: Mapping[str, Any],
    output: Tensor,
    shape: Shape,
    edges: Sequence[Edge | None],
) -> OpNode:
    """Put `output` in the graph. Every op pays for this, and a constructor is dearer to call."""
    node = _new(OpNode)
    node.edges = edges
    node.outputs = ((shape, output._dtype),)
    node.stack = capture(_getframe(2))
    node.layers = state.layers
    node.sequence = tick()
    node.op = op
    node.plan = plan
    node.attrs = attrs
    node.operands = inputs if plan.saves_all else plan.pick(inputs)
    if plan.saves_output:
        node.result = output._alias()
    if plan.keeps_shapes:
        node.shapes = [operand._shape for operand in inputs]
    output._edge = node, 0
    return node


def reachable(roots: Iterable[GradNode], since: int = 0) -> list[GradNode]:
    """The roots and all that they lead to, in forward order, leaving out any older than `since`."""
    seen = {root for root in roots if root.sequence > since}
    unexplored = list(seen)
    while unexplored:
        for edge in unexplored.pop().edges:
            if edge is not None and edge[0] not in seen and edge[0].sequence > since:
                seen.add(edge[0])
                unexplored.append(edge[0])
    return sorted(seen, key=lambda node: node.sequence)
