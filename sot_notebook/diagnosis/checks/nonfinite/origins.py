"""Records of where NaNs and infinities began, and of which elements owe to which beginning."""

import enum
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from sot_notebook.diagnosis.events import Array, GraphNode, Replay, Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.support.frames import RawStack

Mask: TypeAlias = NDArray[np.bool_]
Taints: TypeAlias = dict["Origin", Mask]
"""For each origin, the elements of one tensor that are non-finite because of it."""
OriginKind: TypeAlias = Literal["made", "unmasked", "mask", "data", "written", "earlier"]
"""made: an op computed it from finite values. mask: the user asked for an infinity, as in an
attention mask. unmasked: an op turned such an infinity, or a gap in the data, into harm. data: it
came in with the user's numbers. written: an in-place write left it. earlier: it is older."""


class Operand(NamedTuple):
    """One input of a computation, on the host."""

    name: str
    values: Array
    taints: Taints
    known: bool = True
    """False when `values` only stands in for values that were overwritten."""


class Computation(NamedTuple):
    """An op, a derivative, a hook or a sum of gradients, whose result is not finite."""

    phase: str  # forward, derivative, PyLayer, hook or accumulation
    op: OpKind
    stack: RawStack
    node: GraphNode | None
    result: Array
    dtype: str
    operands: Sequence[Operand] = ()
    """The forward values that it read."""
    gradients: Sequence[Operand] = ()
    replay: Replay | None = None
    """Takes the operands of a forward op, and the gradients of anything else."""
    inside: Sequence[str] = ()
    """The framework's functions that it is a part of, such as `std`."""


class BadElements(NamedTuple):
    """The non-finite elements that one computation is to blame for, and the first of them."""

    value: float
    how_many: int
    size: int
    first: tuple[int, ...]
    dtype: str
    inputs: dict[str, float]
    """The operands at that element, where the computation is elementwise."""
    gradient: float | None = None
    """The gradient that came in at that element, likewise."""

    @property
    def word(self) -> str:
        return "NaN" if math.isnan(self.value) else "Inf" if self.value > 0 else "-Inf"


class NodeSummary(NamedTuple):
    """What an origin keeps of its node. Origins are stored by node, so must not keep it alive."""

    name: str
    layer: str
    compiled: bool
    reference: ref[GraphNode]


@dataclass(slots=True)
class Tally:
    """How often one call made non-finite values in one forward pass. Its origins share this."""

    count: int = 0


@dataclass(slots=True, eq=False)
class Origin:
    """One computation that brought non-finite elements into being. Most do no harm."""

    kind: OriginKind
    phase: str
    op: OpKind
    stack: RawStack
    node: NodeSummary | None
    elements: BadElements
    hint: str = ""
    cause: "Origin | None" = None
    """The mask or data that the computation tripped over, or the op inside a hook."""
    deliberate: bool = False
    """Whether these are still the infinities that the user asked for."""
    was_computed_with: bool = False
    """Whether a later op used its infinities as numbers, where a mask is only moved or added."""
    singularity: enum.Enum | None = None
    """Why the op has no finite value there in any precision, if that is so."""
    discarded: bool = False
    """Whether `where` or the like dropped the value, and its derivative then made 0 * NaN."""
    swallowed: bool = False
    """Whether an op that is no mask turned its NaN into a number, as Paddle's relu does."""
    made_by_scaler: bool = False
    parameter: GraphNode | None = None
    """The parameter in which the value was found, if no observed op put it there."""
    suspects: Sequence[GraphNode] = ()
    """Where only a sum of gradients was seen: the nodes that may have sent the value."""
    ambiguous: bool = False
    """Whether it met another origin in an op that may have let only one of them through."""
    samples: tuple[int, ...] = ()
    """The indices in the dataset of the samples that it came from."""
    rows: Sequence[int] = ()
    is_in_batch: bool = False
    rows_of: Callable[[], Tensor | None] | None = None
    """A weak reference to the data in which it has those `rows`."""
    variable: str = ""
    """What the user calls that data."""
    tally: Tally = field(default_factory=Tally)
    order: int = field(default_factory=itertools.count().__next__)

    @classmethod
    def at(cls, computation: Computation, kind: OriginKind, elements: BadElements) -> "Origin":
        phase, op, stack, node, *_ = computation
        summary = NodeSummary(node.name, node.layer, node.compiled, ref(node)) if node else None
        return cls(kind, phase, op, stack, summary, elements)

    def move_to(self, inner: "Origin", region: GraphNode | None, has_line: bool) -> None:
        """Become `inner`, an op inside compiled code. `region` is that code's only node, if any."""
        for name in "kind", "phase", "op", "stack", "elements", "hint", "singularity", "discarded":
            setattr(self, name, getattr(inner, name))
        if self.node and (node := inner.node or self.node):
            name = f"{node.name} in {region.name}" if region and inner.node else node.name
            reference = ref(region) if region else self.node.reference
            self.node = NodeSummary(name, node.layer, not has_line, reference)
        # A mask that came from outside the graph is unknown to `inner`, so ours is kept.
        if not (self.cause and inner.cause and inner.cause.kind == "earlier"):
            self.cause = inner.cause
