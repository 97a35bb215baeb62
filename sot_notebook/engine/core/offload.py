"""Hands ops and writes to the GPU. An op runs there if any of its inputs is there, as in Paddle."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from sot_notebook.engine import flags
from sot_notebook.engine.core.devices import GPU, backend
from sot_notebook.engine.core.observers import installed
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.ops.table import Array, Op
from sot_notebook.engine.ops.transfers import memcpy_h2d


def runs_on_gpu(op: Op, inputs: Sequence[Tensor]) -> bool:
    return op.on_gpu or any(tensor.place is GPU for tensor in inputs)


def brought_over(op: Op, inputs: Sequence[Tensor]) -> list[Tensor] | None:
    """The inputs with those on the host copied to the GPU, or None if none needs to be."""
    if op is memcpy_h2d or not any(map(_must_move, inputs)):
        return None
    return [memcpy_h2d(tensor) if _must_move(tensor) else tensor for tensor in inputs]


def _must_move(tensor: Tensor) -> bool:
    # A lone number goes as a kernel's argument, unless a gradient has to find its way back.
    return tensor.place is not GPU and (tensor.ndim > 0 or tensor._edge is not None)


def compute(op: Op, inputs: Sequence[Tensor], attrs: Mapping[str, Any]) -> Array:
    with _watched(op.name, inputs):
        return backend().run(op, [tensor._array for tensor in inputs], attrs)


def write(target: Tensor, source: Tensor) -> None:
    with _watched("copy_", (target, source)):
        backend().write(target._array, source._array)


@contextmanager
def _watched(action: str, inputs: Sequence[Tensor]) -> Iterator[None]:
    """Kernels run behind the program, so their errors come late unless each is waited for."""
    if not (installed or flags.value("check_cuda_error")):
        yield
        return
    _wait("in a kernel from before", action, inputs)
    yield
    _wait("in", action, inputs)


def _wait(when: str, action: str, inputs: Sequence[Tensor]) -> None:
    try:
        backend().synchronize()
    except Exception as error:
        call = f"{action}({', '.join(map(describe, inputs))})"
        raise RuntimeError(f"The GPU failed {when} {call}: {error}") from error
