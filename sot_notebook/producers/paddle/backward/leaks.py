"""Makes up for two of Paddle's bindings, which take a reference and never release it.

Reading `grad_fn` would keep every graph alive, and a node's post hook every gradient.
"""

import ctypes
import sys
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import paddle

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.paddle.versions import is_supported


def grad_fn(tensor: Tensor) -> Any:
    """The tensor's node, or `None`."""
    node = tensor.grad_fn
    if node is not None and _grad_fn_leaks():
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return node


@cache
def _grad_fn_leaks() -> bool:
    """Measured on a node that no other thread can reach, so that none can disturb its count."""
    # Releasing a reference that we do not own would crash, so an untested version is left to leak.
    if not is_supported():
        return False
    # With a name, it does not use up one of the numbered ones.
    probe = paddle.Tensor(
        value=np.zeros(1, np.float32), place=paddle.CPUPlace(), name="probe", stop_gradient=False
    )
    node = probe.grad_fn
    before = sys.getrefcount(node)
    return node is not None and probe.grad_fn is node and sys.getrefcount(node) == before + 1


class ReusedList(threading.local):
    """What post hooks return. It is always the same list, so the leak holds on to nothing."""

    def __init__(self) -> None:
        self._list: list[Tensor] = []

    def holding(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Paddle has done with one answer by the time that it asks this thread for the next."""
        self._list[:] = gradients
        return self._list

    def clear(self) -> None:
        self._list.clear()
