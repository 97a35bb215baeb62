"""Reads a few evenly spaced elements of many tensors, and waits for a device once."""

from collections.abc import Sequence

import numpy as np
import torch

from sot_notebook.diagnosis.events import Array, Tensor
from sot_notebook.producers.reader import sample_stride
from sot_notebook.producers.torch.backward import values


def sample(tensors: Sequence[Tensor]) -> list[Array]:
    picked = [_picked(values.local(tensor).detach()) for tensor in tensors]
    if not picked:
        return []
    together = torch.cat([part.to(picked[0].device) for part in picked])
    ends = np.cumsum([part.numel() for part in picked])
    return np.split(values.array(together).copy(), ends[:-1])


def _picked(tensor: Tensor) -> Tensor:
    part = tensor.reshape(-1)[:: sample_stride(tensor.numel())]
    part = part.abs() if part.is_complex() else part
    return part if part.dtype == torch.float64 else part.float()
