"""Loading, moving and converting the tensors that a layer holds."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import sot_notebook.engine as paddle
from sot_notebook.engine.core.devices import Device, as_place
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.bookkeeping import bookkeeping
from sot_notebook.engine.ops.dtypes import DType


def load(targets: Mapping[str, Tensor], values: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Copy `values` into `targets`. Returns the targets left alone and the values not used."""
    if not isinstance(values, Mapping):
        raise TypeError(f"Expected a state dict, as from load(path), not {type(values).__name__}.")
    usable = {}
    for name, target in targets.items():
        with bookkeeping():
            value = paddle.to_tensor(values[name], dtype=target.dtype) if name in values else None
        if value is not None and value.shape == target.shape:
            usable[name] = value
            continue
        found = "no such entry" if value is None else f"shape {value.shape}"
        message = f"{name} (shape {target.shape}) was not loaded: the state dict has {found}."
        warnings.warn(message, stacklevel=3)
    # Nothing is written until every value has converted, so a bad one leaves the model whole.
    with bookkeeping():
        for name, value in usable.items():
            targets[name].set_value(value)
    missing = [name for name in targets if name not in usable]
    return missing, [name for name in values if name not in usable]


def move(tensors: Iterable[Tensor], device: Device) -> None:
    """Put `tensors`, and their gradients, on another device in place."""
    place = as_place(device)
    with bookkeeping():
        for tensor in tensors:
            if tensor.place is not place:
                tensor.data = tensor.to(place)
                if tensor.grad is not None:
                    tensor.grad = tensor.grad.to(place)


def convert(tensors: Iterable[Tensor], dtype: DType) -> None:
    """Give the floating-point `tensors`, and their gradients, another dtype in place."""
    if not dtype.is_floating:
        raise TypeError(f"A layer's weights must stay floating point, but got {dtype.name}.")
    with bookkeeping():
        for tensor in tensors:
            if tensor.dtype.is_floating and tensor.dtype != dtype:
                gradient = tensor.grad
                tensor.data = tensor.astype(dtype)
                if gradient is not None:
                    tensor.grad = gradient.astype(dtype)
