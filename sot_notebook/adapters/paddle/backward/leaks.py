"""Gives back the references that two of Paddle's bindings take and never release.

Reading `grad_fn` would keep every graph alive, and a node's post hook every gradient. Each leak
is measured before it is made good, so a Paddle that has none is left alone.
"""

import ctypes
import sys
from typing import Any

from sot_notebook.diagnosis.events import Tensor


def grad_fn(tensor: Tensor) -> Any:
    """The tensor's node, or `None`."""
    node = tensor.grad_fn
    if node is not None:
        before = sys.getrefcount(node)
        if tensor.grad_fn is node and sys.getrefcount(node) == before + 1:
            _release(node)
            _release(node)
    return node


class Returned:
    """What post hooks return. Paddle has done with one answer by the time it asks for the next."""

    def __init__(self) -> None:
        self._answer: tuple[Tensor, ...] = ()
        self._count = 0

    def answer(self, gradients: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        self.settle()
        self._answer = (*gradients,)
        self._count = sys.getrefcount(self._answer)
        return self._answer

    def settle(self) -> None:
        if self._answer and sys.getrefcount(self._answer) == self._count + 1:
            _release(self._answer)
        self._answer = ()


def _release(leaked: object) -> None:
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(leaked))
