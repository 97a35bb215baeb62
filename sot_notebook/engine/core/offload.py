"""Hands ops and writes to the GPU. An op runs there if any of its inputs is there, as in Paddle."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sot_notebook.engine.core.devices import GPU, backend
from sot_notebook.engine.core.events import installed
from sot_notebook.engine.core.state import flags_in_force
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.table import Array, Op
from sot_notebook.engine.ops.transfers import memcpy_h2d


def runs_on_gpu(op: Op, inputs: Sequence[Tensor]) -> bool:
    return op.on_gpu or any(tensor.place is GPU for tensor in inputs)


def copied_to_gpu(op: Op, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    """The inputs with those on the host copied to the GPU, or None if none needs to be."""
    if op is memcpy_h2d or not any(map(_must_move, inputs)):
        return None
    return [memcpy_h2d(tensor) if _must_move(tensor) else tensor for tensor in inputs]


def _must_move(tensor: Tensor) -> bool:
    # A lone number goes as a kernel's argument, unless a gradient has to find its way back.
    return tensor.place is not GPU and (tensor.ndim > 0 or tensor._edge is not None)


def compute(op: Op, /, *arrays: Array, **attrs: Any) -> Array:
    with _watched(op.name, arrays):
        return backend().run(op, arrays, attrs)


def write(target: Tensor, source: Tensor) -> None:
    with _watched("copy_", (target._array, source._array)):
        backend().write(target._array, source._array)


@contextmanager
def _watched(action: str, inputs: Sequence[Array]) -> Iterator[None]:
    """Wait for the GPU around an action, if anything is watching for its errors.

    Kernels run behind the program, so their errors come late unless each is waited for.
    """
    if not (installed or flags_in_force["check_cuda_error"]):
        yield
        return
    _wait("in a kernel from before", action, inputs)
    yield
    _wait("in", action, inputs)


def _wait(when: str, action: str, inputs: Sequence[Array]) -> None:
    try:
        backend().synchronize()
    except Exception as error:
        call = f"{action}({', '.join(f'{x.dtype.name}{list(x.shape)}' for x in inputs)})"
        raise RuntimeError(f"The GPU failed {when} {call}: {error}") from error
