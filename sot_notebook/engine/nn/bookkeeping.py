"""The mode for arithmetic that is no part of the model, such as an optimizer's."""

from collections.abc import Iterator
from contextlib import contextmanager

from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Tensor


@contextmanager
def bookkeeping() -> Iterator[None]:
    """Record no gradients, and leave every tensor in its own precision."""
    outer = state.grad_enabled, state.amp
    state.grad_enabled, state.amp = False, None
    try:
        yield
    finally:
        state.grad_enabled, state.amp = outer


def widened(x: Tensor) -> Tensor:
    """`x` in at least float32."""
    return x.astype("float32") if x._dtype.is_half else x
