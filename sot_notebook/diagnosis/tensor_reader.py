"""How a check reads a framework's tensors and layers. With `events`, it is the contract."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from sot_notebook.diagnosis.events import (
    Array,
    CompiledCall,
    GraphNode,
    Layout,
    Operands,
    Port,
    Tensor,
)
from sot_notebook.diagnosis.ops import OpKind, OpTable
from sot_notebook.support.frames import RawStack


class TensorReader(Protocol):
    """Reads one framework's tensors. No method runs user code or causes an event."""

    ops: OpTable
    how_to_disable_compiler: str
    """For a note: the text of the call after which compiled code runs as it was written."""
    compiled_calls: Callable[[], Sequence[CompiledCall]]
    """Gives the calls of compiled graphs whose backward pass is still to come or running."""

    def norm(self, tensor: Tensor) -> float:
        """The Euclidean norm, or 0 for integers. It may overflow, and is not finite after a NaN."""

    def array(self, tensor: Tensor) -> Array:
        """The values on the host, half precision widened. Neither change them nor keep them."""

    def read_together(self, scalars: Sequence[Tensor], others: Sequence[Tensor]) -> list[float]:
        """The values of `scalars` and then the norms of `others`, in one read from the device."""

    def sample(self, tensors: Sequence[Tensor]) -> list[Array]:
        """A copy of a few hundred elements of each, from places that its shape alone decides."""

    def gradient(self, parameter: Tensor) -> Tensor | None:
        """What has accumulated in the parameter's `grad`, if that can be read."""

    def discard_gradient(self, parameter: Tensor) -> None:
        """Empty the parameter's `grad`. It is only for a run that was asked to stop."""

    def original(self, tensor: Tensor) -> Tensor:
        """The program's own tensor that a replay's copy stands for. Any other stands for itself."""

    def is_readable(self, tensor: Tensor) -> bool:
        """Whether it is an ordinary dense tensor with values."""

    def on_device(self, tensor: Tensor) -> tuple[Any, Any]:
        """NumPy or a module like it, and the values as `array` gives them but where they live."""

    def computes_in(self, tensor: Tensor, op: OpKind) -> str:
        """A precision below that of its result `tensor`, if the op may just have used one."""

    def layout(self, tensor: Tensor) -> Layout: ...

    def node(self, tensor: Tensor) -> GraphNode | None:
        """The node that would receive the tensor's gradient: the same object each time."""

    def operands(self, node: GraphNode) -> Operands:
        """The forward inputs that a running node's derivative reads, and its result as `out`."""

    def element_sources(self, node: GraphNode, operand: Port) -> Mapping[Port, Array] | None:
        """For an op like `gather`: by output, the flat index in `operand` that each element has.

        An element from elsewhere has -1. None for other ops, and where `Replay` serves instead.
        """

    def last_write(self, tensor: Tensor) -> RawStack | None:
        """The stack of the latest in-place write to its storage, if one is known."""

    def parameters(self, holder: object) -> Iterable[tuple[str, Tensor]]:
        """A layer's parameters by path, a tensor under the path `""`, and nothing otherwise."""

    def tensors_of(self, holder: object) -> Iterable[Tensor]:
        """The same parameters, without their paths."""

    def unregistered(self, model: object) -> Iterable[tuple[str, Tensor, type]]:
        """The tensors that its layers keep in plain attributes, lists and dicts, and do not list.

        Each comes with its path, and the class of the layer or tensor that is kept there.
        """

    def layers_in(self, model: object) -> Iterable[object]:
        """A layer and all those under it."""

    def is_training(self, layer: object) -> bool: ...

    def depends_on_mode(self, layer: object) -> str:
        """`dropout` or `batch norm` if the layer itself is one, and nothing otherwise."""

    def outside_layers(self, stack: RawStack) -> RawStack:
        """The part of a stack that ends at the call of its outermost layer."""

    def models(self) -> Iterable[object]:
        """The layers that were called from outside any other layer, and still exist."""

    def running_variances(self, model: object) -> Iterable[tuple[str, Tensor]]:
        """The running variance of each batch norm in a model, by the layer's path."""

    def is_trainable(self, tensor: Tensor) -> bool:
        """Whether it asks for a gradient."""
