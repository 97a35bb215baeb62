"""Reads a CPU tensor's memory where it lies."""

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from sot_notebook.diagnosis.events import Array, Tensor

_WIDE = frozenset({torch.float32, torch.float64})


class _Export:
    """What NumPy asks of a tensor, without the checks for devices that PyTorch's own makes."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **options: object) -> object:
        return to_dlpack(self._tensor)


def shared(tensor: Tensor) -> Array | None:
    """A read-only view of the tensor, if NumPy can compute with its elements as they are stored.

    A storage that `numpy()` has seen can never be resized again. DLPack leaves no such mark.
    """
    if tensor.dtype in _WIDE and tensor.is_cpu and not tensor.is_neg():
        return np.from_dlpack(_Export(tensor))  # type: ignore[arg-type]
    return None
