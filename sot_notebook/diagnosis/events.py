"""The contract between producers and checks: what happened, in the same form on every framework.

A producer hooks into one framework, sends events and lends a `TensorReader`. It may leave out what
it cannot see: verdicts then become fewer or vaguer, not wrong. A check looks for one kind of fault.
It changes nothing that an event refers to, and keeps no tensor.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.support.frames import RawStack
from sot_notebook.support.graphs import breadth_first

Tensor: TypeAlias = Any
"""A framework's tensor. Checks read it only through `TensorReader`."""
Array: TypeAlias = NDArray[Any]
Operands: TypeAlias = Mapping[str, Tensor | float]
"""The tensors and Python numbers that an op computes with, in order, by name."""
Layout: TypeAlias = tuple[tuple[int, ...], str]
"""A shape, and a dtype's plain name such as `float16`."""
Rates: TypeAlias = Sequence[Tensor | float | None]
"""The learning rate of each of an optimizer's parameters."""
Replay: TypeAlias = Callable[[Sequence[Array]], Array]
"""Repeats an op or a derivative on other values, with no side effect, random draw or event."""
Port: TypeAlias = tuple["GraphNode", int]
"""A node, and which of its op's outputs a gradient belongs to."""
CutKind: TypeAlias = Literal[
    "detach", "stop_gradient", "no_grad", "copy", "numpy", "item", "discrete", "rounding"
]
"""A way of leaving the graph. `copy`: a constructor was given tensors. `discrete`: an op has no
derivative. `rounding`: its derivative is 0. Those two and `no_grad` are read from `OpRan`."""


@dataclass(eq=False)
class GraphNode:
    """Stands for one node of the framework's backward graph. Only its producer fills it in."""

    name: str
    """As the framework names it: `AddGradNode`, `AddBackward0`."""
    op: OpKind
    stack: RawStack
    """The forward stack; empty when it was not observed."""
    next: Sequence["GraphNode"] = ()
    """The nodes that it sends gradients to."""
    layer: str = ""
    """The path of the layer that was running, such as `Net.blocks[1]`."""
    saved: Sequence[tuple[str, Layout]] | None = None
    number: int = 0
    """Which call of its op made it, from 1; 0 if that was before the run."""
    parameter: Callable[[], Tensor | None] | None = None
    """For a leaf, a weak reference to the parameter that it accumulates into."""
    label: str = ""
    """What to call that parameter if no variable of the user's holds it."""
    custom: bool = False
    """Whether the user wrote its derivative."""
    compiled: bool = False
    """Whether its stack ends at a call of compiled code, short of the line that made it."""
    freed_by: RawStack | None = None
    """The backward call that released what it had saved."""
    hooked_at: RawStack | None = None
    """Where the user last put a hook on one of its outputs, if that was seen."""


def reachable(roots: Iterable[GraphNode]) -> list[GraphNode]:
    """Each node that a gradient could get to from `roots`, nearest first."""
    return breadth_first(roots, attrgetter("next"))


class Figures(NamedTuple):
    """A gradient in figures, taken over its finite elements. They are None if there are none."""

    layout: Layout
    norm: float | None
    min_max_mean: tuple[float, float, float] | None
    nans: int = 0
    infs: int = 0


@dataclass(eq=False)
class PassRecord:
    """What has been seen of one call of `backward()` or `grad()`. It holds no tensor."""

    number: int
    stack: RawStack
    roots: Sequence[GraphNode]
    gradients: dict[GraphNode, Figures | None] = field(default_factory=dict)
    """What each node that ran received. None where the gradient itself was not seen."""
    known_senders: set[GraphNode] = field(default_factory=set)
    """The nodes whose outgoing gradients were all seen."""
    failure: "NodeFailure | None" = None
    was_observed: bool = True
    """If not, a node or a parameter that is missing from `gradients` may have run all the same."""


class SavedAt(NamedTuple):
    """Where an op saved a tensor for its derivative."""

    stack: RawStack
    layer: str
    layout: Layout


class Recomputation(NamedTuple):
    """The first tensor that a checkpointed function did not save alike in both its runs.

    One side is None if that run did not save it at all.
    """

    forward: SavedAt | None
    again: SavedAt | None


class NodeFailure(NamedTuple):
    """Where and how an exception left a backward pass."""

    node: GraphNode
    phase: Literal["hook", "derivative", "PyLayer", "accumulation", "stale", "freed"]
    error: str
    """The user's own exception, like `KeyError('k')`."""
    raised: RawStack | None = None
    """The frames of the hook or custom derivative that raised it."""
    mismatch: Literal["count", "shape", ""] = ""
    """What was wrong with the gradients that the user's code returned."""
    stale_name: str = ""
    """The name of the saved tensor, perhaps `stale_parameter`, that `write` then overwrote."""
    stale_parameter: GraphNode | None = None
    write: RawStack | None = None
    freed: RawStack | None = None
    """The earlier backward call that freed the node."""
    recomputation: Recomputation | None = None


class OpRan(NamedTuple):
    """A forward op returned. The target of an in-place op is both an input and an output."""

    op: OpKind
    stack: RawStack
    inputs: Operands
    outputs: Sequence[Tensor]
    nodes: Sequence[GraphNode] = ()
    """The nodes that it made, that of the outputs first."""
    replay: Replay | None = None
    no_grad_at: RawStack | None = None
    """If gradients are off, where they were switched off: empty when that was not observed."""
    layer: str = ""
    """The path of the layer that was running."""
    given: Sequence[Tensor] = ()
    """For a compiled region, all the tensors that it was called with."""

    @property
    def tensors(self) -> list[Tensor]:
        return [value for value in self.inputs.values() if not isinstance(value, int | float)]


class TensorCreated(NamedTuple):
    """A tensor was made from the user's numbers or arrays, or came from a data loader."""

    tensor: Tensor
    stack: RawStack


class GraphCut(NamedTuple):
    """Values were taken from `tensor` without their history, into `result` or to the host.

    A tensor that loses its own node is reported just before that, with itself as the result.
    """

    tensor: Tensor
    how: CutKind
    stack: RawStack
    result: Tensor | None = None


class TensorWritten(NamedTuple):
    """`target` was overwritten, outside the graph, with values computed from `sources`."""

    target: Tensor
    sources: Sequence[Tensor] = ()


class TensorCopied(NamedTuple):
    """For a replay, `copy` stands for `original`. What is known of the one holds for the other."""

    copy: Tensor
    original: Tensor


class BatchLoaded(NamedTuple):
    """A data loader gave these tensors. `indices` are those of its samples in the dataset."""

    tensors: Sequence[Tensor]
    indices: Sequence[int] | None
    stack: RawStack


class StepThreatened(NamedTuple):
    """In a run that stops at a bad step, an optimizer is about to apply these bad gradients."""

    gradients: Sequence[Tensor]
    stack: RawStack


class TensorFrozen(NamedTuple):
    """A parameter that asked for a gradient is about to stop asking."""

    tensor: Tensor
    stack: RawStack


class CallRaised(NamedTuple):
    """The program stopped on an exception from a call into the framework, outside any node."""

    op: OpKind
    stack: RawStack
    layer: str
    error: str
    inputs: Sequence[Tensor]
    refused: Sequence[Tensor] = ()
    """The tensors for whose NaN or infinity it raised."""
    lacks_graph: bool = False
    """Whether it is `backward()` or `grad()`, and raised because its root needs no gradient."""


class LossScaled(NamedTuple):
    """A loss scaler multiplied a loss by `scale`, and gave `scaled`."""

    scaled: Tensor
    scale: Tensor | float


class ScalerDecided(NamedTuple):
    """A loss scaler took or skipped the step of the optimizer that holds `parameters`."""

    parameters: Sequence[GraphNode]
    skipped: bool


class OptimizerStepped(NamedTuple):
    """An optimizer takes a step. `parameters` are all that it holds, with their `gradients`."""

    parameters: Sequence[Tensor]
    gradients: Sequence[Tensor | None]
    stack: RawStack
    epsilon: float | None = None
    """The smallest number that it adds to a divisor, if it is an optimizer like Adam."""
    optimizer: object = None
    """Only to tell it from others."""
    rates: Rates = ()


class StepRepeated(NamedTuple):
    """In a steady loop, the optimizer of the latest `OptimizerStepped` took a step just like it.

    It stands for that event and for `ParametersUpdated`. It is told late, by as many passes as
    `Check.tolerated_delay` allows.
    """

    rates: Rates


class ParameterMade(NamedTuple):
    """A parameter was made. It may not have its values yet."""

    tensor: Tensor
    stack: RawStack


class OptimizerMade(NamedTuple):
    """An optimizer was made, and given `parameters`."""

    optimizer: object
    parameters: Sequence[Tensor]
    stack: RawStack


class GradientsCleared(NamedTuple):
    """`zero_grad()` or its like was called. Clearing a `grad` by hand is not reported."""

    parameters: Callable[[], Iterable[Tensor]]
    """Lists them. That takes time for a large model, so it is left to a check that needs it."""
    stack: RawStack


class ModeChanged(NamedTuple):
    """`train()` or `eval()` was called on `layer`, whichever mode it was in."""

    layer: object
    is_training: bool
    stack: RawStack


class ParametersUpdated(NamedTuple):
    """The step that `OptimizerStepped` announced is over: `parameters` hold their new values."""

    parameters: Sequence[Tensor]


class BackwardStarted(NamedTuple):
    """`backward()` or `grad()` was called on `roots`, which need not have nodes."""

    backward: PassRecord
    roots: Sequence[Tensor]
    is_replay: bool = False
    """Whether it repeats, on copies, a pass that the program has already run."""


class GradientReceived(NamedTuple):
    """The sum of all gradients for one port is known. No hook has run on it yet."""

    backward: PassRecord
    port: Port
    gradient: Tensor


class NonFiniteReceived(NamedTuple):
    """The sum of all gradients for one port, before any hook, has a NaN or an infinity."""

    backward: PassRecord
    port: Port
    gradient: Tensor


class GradientHooked(NamedTuple):
    """The user's hooks have run on a port's gradient, and left `gradient`."""

    backward: PassRecord
    port: Port
    gradient: Tensor
    is_finite: bool


class NonFiniteSent(NamedTuple):
    """`node` turned what it `received` into a gradient for `target` whose norm is not finite."""

    backward: PassRecord
    node: GraphNode
    received: Sequence[Tensor | None]
    target: Port
    gradient: Tensor
    replay: Replay | None
    sources: Callable[[], Array] | None = None
    """If `gradient` is a piece of the one received: the flat index there of each element."""


class NestedPassRan(NamedTuple):
    """`node` got its gradients from a pass of its own through `inner`, as a checkpoint does."""

    backward: PassRecord
    node: GraphNode
    inner: Sequence[GraphNode]


class CompiledCall(Protocol):
    """One call of a compiled graph, which the producer can repeat op by op on copies."""

    stack: RawStack
    nodes: Sequence[GraphNode]

    def repeat(self, check: type, backward: bool) -> tuple[Any, Sequence[Tensor]] | None:
        """Run it under a new instance of `check`. Return that instance and the outputs, or None."""


class CompiledGraphRan(NamedTuple):
    """One graph of a compiled region returned. The region as a whole is an `OpRan` after it."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    follow: Callable[[Any, Callable[[Tensor, Tensor], None]], Sequence[Tensor] | None]
    """Gives a check the graph's ops, run on stand-ins that have the inputs' nodes and no values.

    The function is first given each stand-in with its input. The result is the stand-ins for the
    outputs, or None if the graph was not run.
    """


class BackwardFinished(NamedTuple):
    """A pass ended, with or without a failure."""

    backward: PassRecord
    results: Sequence[GraphNode] = ()
    """The nodes of the tensors that `grad()` was asked about."""


class PassMeasured(NamedTuple):
    """The figures that are taken after every pass, however cheaply the pass was observed.

    A loss scaler's factor is taken out of them.
    """

    number: int
    stack: RawStack
    loss: float | None
    """The value of the pass's root, if that is one number."""
    gradient_norms: Mapping[GraphNode, float]
    """For each parameter that the pass reached, the norm of all that has accumulated for it."""
    is_scaled: bool
    backward: PassRecord | None
    """None if the pass's ops and nodes were not observed."""
