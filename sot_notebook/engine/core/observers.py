"""The one way to watch the engine: diagnosis, `amp.debugging` and the dump flags all use it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import get_ident
from typing import Any, TypeVar

from sot_notebook.engine.autograd.failures import Failure
from sot_notebook.engine.autograd.passes import Backward
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.nodes import Gradients, GradNode
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.table import Op

__all__ = ["Observer", "install", "installed", "notify", "observing", "uninstall"]


class Observer:
    """Override the events of interest. Ops that an observer runs itself are not reported."""

    sees_derivatives = False
    """Whether `op` also hears of the ops inside built-in derivatives. Those in a hook or in a
    PyLayer's `backward` are the user's, and are always reported."""

    sees_bookkeeping = True
    """Whether it hears of the ops and writes of an optimizer, which are no part of the model."""

    def op(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        output: Tensor,
        node: GradNode | None,
    ) -> None:
        """A primitive ran. Its inputs are as it received them, after any cast."""

    def pylayer(
        self, node: GradNode | None, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        """A PyLayer's `forward` returned. The ops inside it ran without gradients."""

    def write(self, target: Tensor, source: Tensor) -> None:
        """`target`, and every view of its storage, now holds the values of `source`."""

    def cut(self, tensor: Tensor, how: str, result: object) -> None:
        """A value left the graph through `detach`, `numpy`, `item`, `float`, `tolist`, ..."""

    def read(self, tensor: Tensor) -> None:
        """Python is about to look at a tensor's elements, for the user or for the engine."""

    def parameter_made(self, parameter: Tensor) -> None:
        """A parameter was made. It may not have its values yet."""

    def frozen(self, leaf: Tensor) -> None:
        """A leaf that asked for a gradient is about to stop asking."""

    def optimizer_made(self, optimizer: Any) -> None:
        """An optimizer was made."""

    def stepping(self, optimizer: Any) -> None:
        """An optimizer is about to update its parameters."""

    def updated(self, parameters: Sequence[Tensor]) -> None:
        """An optimizer has updated its parameters, which are all given."""

    def loss_scaled(self, scaled: Tensor, scale: float) -> None:
        """A `GradScaler` multiplied a loss by `scale`."""

    def scaler_decided(self, parameters: Sequence[Tensor], skipped: bool) -> None:
        """A `GradScaler` is about to take or skip the step of the optimizer with `parameters`."""

    def cleared(self, parameters: Sequence[Tensor]) -> None:
        """An optimizer or a layer cleared the gradients of its parameters."""

    def mode_changed(self, layer: Any) -> None:
        """`train()` or `eval()` was called on a layer."""

    def batch_loaded(self, batch: object, indices: object) -> None:
        """A `DataLoader` is about to give `batch`. `indices` are what its sampler drew, if any."""

    def backward_started(self, backward: Backward) -> None:
        """`backward()` or `grad()` was called."""

    def node_started(self, node: GradNode, received: Gradients) -> None:
        """A node is about to run. It has one gradient per output, before any hook."""

    def node_finished(self, node: GradNode, received: Gradients, produced: Gradients) -> None:
        """A node ran on `received`, after its hooks. It still has its saved tensors.

        `produced` lines up with `node.edges`.
        """

    def accumulated(self, leaf: Tensor, gradient: Tensor) -> None:
        """`gradient` was added to `leaf.grad`."""

    def failed(self, failure: Failure, error: BaseException) -> None:
        """A node raised. `backward_finished` follows."""

    def backward_finished(self, backward: Backward) -> None:
        """The pass ended, with or without an error."""


_Observer = TypeVar("_Observer", bound=Observer)


def install(observer: Observer, *, all_threads: bool = False) -> None:
    installed.append((observer, None if all_threads else get_ident()))


def uninstall(observer: Observer) -> None:
    for entry in tuple(installed):
        if entry[0] is observer:
            installed.remove(entry)


@contextmanager
def observing(observer: _Observer) -> Iterator[_Observer]:
    """Report this thread's events to `observer`."""
    install(observer)
    try:
        yield observer
    finally:
        uninstall(observer)
