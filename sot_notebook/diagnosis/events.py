"""What a producer reports, in a form that the engine, Paddle and PyTorch can all fill."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from numpy.typing import NDArray

from sot_notebook.support.frames import RawStack

if TYPE_CHECKING:
    from sot_notebook.diagnosis.origins import Taints

Tensor: TypeAlias = Any
"""A producer's tensor. It is read only through `Framework`, and referred to only weakly."""

Array: TypeAlias = NDArray[Any]
Layout: TypeAlias = tuple[tuple[int, ...], str]
"""A shape, and a dtype's plain name such as `float16`."""

Replay: TypeAlias = Callable[[Sequence[Array]], Array]
"""Computes a step again on other values, with no side effect, random draw or event.

It shows which element of a result depends on which element of an input. Without it, every
non-finite element of a result that is not elementwise is laid to every non-finite input.
"""

How: TypeAlias = Literal[
    "detach", "stop_gradient", "no_grad", "copy", "numpy", "item", "discrete", "flat"
]
"""A way of leaving the graph. `copy`: a constructor was given tensors. `discrete`: an op has no
derivative. `flat`: it has one that is 0. Those two and `no_grad` need no event of their own."""

Phase: TypeAlias = Literal["hook", "derivative", "PyLayer", "accumulation", "stale", "freed"]


@dataclass(slots=True, eq=False)
class GradNode:
    """Stands for one node of the producer's graph, for one run. It holds no tensor."""

    name: str
    """As the producer names it: `AddGradNode`, `AddBackward0`."""
    op: str
    """The forward op, in any framework's spelling; empty for a leaf."""
    stack: RawStack
    """The forward stack; empty when it was not observed."""
    next: Sequence["GradNode"] = ()
    layer: str = ""
    saved: Sequence[tuple[str, Layout]] | None = None
    leaf: Callable[[], Tensor | None] | None = None
    """For a node that accumulates into a parameter, a weak reference to the parameter."""
    label: str = ""
    """What to call that parameter if no variable of the user's holds it."""
    custom: bool = False
    """Whether the user wrote its derivative."""

    # The rest is filled in here, not by the producer.
    number: int = field(default=0, init=False)
    """Which call of its op made it, from 1; 0 if that was before the run."""
    taints: Sequence["Taints"] = field(default=(), init=False)
    """Those of the forward call's inputs that were not finite, then those of its outputs."""
    unfed: "frozenset[GradNode] | None" = field(default=None, init=False)
    """The parameters behind it that had had no gradient, when that was last asked."""
    searched: bool = field(default=False, init=False)
    """Whether the parameter's name has been looked for."""
    fed: bool = field(default=False, init=False)
    """Whether the parameter got a gradient, or a new value by other means, during the run."""
    optimized: bool = field(default=False, init=False)
    """Whether an optimizer that holds the parameter took a step."""


@dataclass(slots=True)
class Call:
    """One forward op, just after it ran. For an in-place op the target is input and output."""

    op: str
    stack: RawStack
    inputs: Mapping[str, Tensor | float]
    """By parameter name, in order. Python numbers that act as operands belong here too."""
    outputs: Sequence[Tensor]
    nodes: Sequence[GradNode] = ()
    """The nodes that it made, that of the outputs first."""
    replay: Replay | None = None
    """Takes the inputs and gives the only output."""
    no_grad: RawStack | None = None
    """If gradients are off, where they were switched off: empty when that was not observed."""


@dataclass(frozen=True, slots=True)
class Failure:
    """Where an exception left a backward pass."""

    node: GradNode
    phase: Phase
    error: str
    """The user's own exception, like `KeyError('k')`."""
    raised: RawStack = field(default_factory=list)
    """The frames of the hook or custom derivative that raised it."""
    mismatch: Literal["count", "shape", ""] = ""
    """What was wrong with the gradients that the user's code returned."""
    sender: GradNode | None = None
    """For a leaf, the node that sent the gradient."""
    stale: str = ""
    """The name under which the node saved the tensor that was then written."""
    parameter: GradNode | None = None
    """The leaf of that tensor, if it is a parameter."""
    write: RawStack | None = None
    freed: RawStack | None = None


class Framework(Protocol):
    """Reads a producer's tensors. No method may run user code or cause an event."""

    def norm(self, tensor: Tensor) -> float:
        """The Euclidean norm, computed where the tensor lives; 0 if it holds no floats.

        This is the only look at a healthy value. It must not be finite if an element is not,
        and it may overflow or underflow.
        """

    def array(self, tensor: Tensor) -> Array:
        """The values on the host, half precision widened. They are neither changed nor kept."""

    def layout(self, tensor: Tensor) -> Layout: ...

    def node(self, tensor: Tensor) -> GradNode | None:
        """The node that would receive the tensor's gradient: the same object each time."""

    def operands(self, node: GradNode) -> Mapping[str, Tensor | float]:
        """What a running node's derivative reads, as far as it is known.

        The forward inputs come in order, and the forward result is named `out`.
        """

    def last_write(self, tensor: Tensor) -> RawStack | None:
        """The stack of the latest in-place write to its storage, if one is known."""

    def parameters(self, holder: object) -> Iterable[tuple[str, Tensor]]:
        """A layer's parameters by path, a tensor under the path `""`, and nothing otherwise."""


def reachable(
    roots: Iterable[GradNode], passable: Callable[[GradNode], bool] | None = None
) -> Iterator[GradNode]:
    """Each node that a gradient could get to from `roots`, nearest first."""
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for node in queue:
        yield node
        for following in node.next if passable is None or passable(node) else ():
            if following not in seen:
                seen.add(following)
                queue.append(following)
