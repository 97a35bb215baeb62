"""Reads the values of PyTorch's tensors. Of a distributed tensor, it reads this process's part."""

import sys
from collections.abc import Sequence
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.parameter import is_lazy
from torch.utils.dlpack import to_dlpack

from sot_notebook.diagnosis.events import Array, Tensor
from sot_notebook.producers.autograd.host_memory import norm_at
from sot_notebook.producers.torch.versions import data_pointer

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_NO_DISPATCH = torch.Tensor.__torch_dispatch__
_layout = attrgetter("layout")
_SHARED_DTYPES = {torch.float32: "float32", torch.float64: "float64"}


def is_distributed(kind: type) -> bool:
    """Whether an op on this type of tensor may wait for other processes, and so is not repeated."""
    return kind not in _PLAIN and (
        _is_subclass(kind, "torch.distributed.tensor._api", "DTensor")
        or _is_subclass(kind, "torch.distributed._functional_collectives", "AsyncCollectiveTensor")
    )


def local(tensor: Tensor) -> Tensor:
    """The tensor that holds this process's values: for most tensors, that is the tensor itself."""
    while type(tensor) not in _PLAIN and is_distributed(type(tensor)):
        # Until a collective has been waited for, its result holds whatever was in that memory.
        is_shard = hasattr(tensor, "_local_tensor")
        tensor = tensor._local_tensor if is_shard else tensor.trigger_wait()
    return tensor


def is_dense(tensor: Tensor) -> bool:
    """Whether it is an ordinary tensor with a shape, whose values may or may not be there now."""
    kind = type(tensor)
    return (
        (kind in _PLAIN or (kind.__torch_dispatch__ is _NO_DISPATCH and not is_lazy(tensor)))
        and tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
        and torch._C._has_storage(tensor)
    )


def is_readable(tensor: Tensor) -> bool:
    tensor = local(tensor)
    return (
        is_dense(tensor)
        and (tensor.is_cpu or _can_wait_for(tensor))
        # Sharded training frees a parameter's memory and keeps its shape.
        and ((data_pointer(tensor) != 0 and _has_memory(tensor)) or tensor.numel() == 0)
    )


def are_dense_gradients(gradients: Sequence[Tensor | None]) -> bool:
    """Whether each is a plain dense tensor with data. It is quicker than `is_readable` on each."""
    return (
        {*map(type, gradients)} == {torch.Tensor}
        and {*map(_layout, gradients)} == {torch.strided}
        and all(map(data_pointer, gradients))
        and _can_wait_for(gradients[0])
    )


def norm(tensor: Tensor) -> float:
    tensor = local(tensor)
    if tensor.is_cpu and tensor.is_contiguous() and (dtype := _SHARED_DTYPES.get(tensor.dtype)):
        return norm_at(data_pointer(tensor), tensor.numel(), dtype)
    if not tensor.is_floating_point():
        return 0.0
    values = tensor.detach() if tensor.requires_grad else tensor
    return float(torch.linalg.vector_norm(values if values.itemsize > 1 else values.float()))


def array(tensor: Tensor) -> Array:
    tensor = local(tensor)
    if (view := _shared_view(tensor)) is not None:
        return view
    narrow = tensor.is_floating_point() and tensor.itemsize < 4
    # A storage that NumPy has seen can never be resized again, so it gets a copy.
    copy = tensor.detach().to("cpu", torch.float32 if narrow else tensor.dtype, copy=True)
    values: Array = copy.numpy(force=True)
    return abs(values) if tensor.is_complex() else values


def read_together(scalars: Sequence[Tensor], others: Sequence[Tensor]) -> list[float]:
    """The values of `scalars` and then the norms of `others`. A device is waited for once."""
    tensors = [*map(local, scalars), *map(local, others)]
    found = [0.0] * len(tensors)
    on_devices: dict[int, Tensor] = {}
    alike: dict[object, list[int]] = {}
    for position, tensor in enumerate(tensors):
        is_scalar = position < len(scalars)
        if tensor.is_cpu or tensor.is_complex():
            found[position] = _value(tensor) if is_scalar else norm(tensor)
        elif is_scalar:
            on_devices[position] = tensor.detach().reshape(())
        else:
            alike.setdefault((tensor.device, tensor.dtype), []).append(position)
    for positions in alike.values():
        group = [tensors[position].detach() for position in positions]
        wide = torch.promote_types(group[0].dtype, torch.float32)
        on_devices.update(zip(positions, torch._foreach_norm(group, 2, wide), strict=True))
    if on_devices:
        device = next(iter(on_devices.values())).device
        gathered = torch.stack([it.to(device) for it in on_devices.values()])
        for position, value in zip(on_devices, gathered.cpu().tolist(), strict=True):
            found[position] = value
    return found


def storage(tensor: Tensor) -> object:
    """One object for all the tensors that share their memory."""
    return local(tensor).untyped_storage()


def _value(scalar: Tensor) -> float:
    value = local(scalar).item()
    return abs(value) if type(value) is complex else float(value)


def _has_memory(tensor: Tensor) -> bool:
    """A view into freed memory has its offset for an address."""
    return not tensor.storage_offset() or tensor.untyped_storage().nbytes() > 0


def _is_subclass(kind: type, module: str, name: str) -> bool:
    """Importing the distributed package is left to the code that wants it."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def _shared_view(tensor: Tensor) -> Array | None:
    """A view of a CPU tensor's memory, if NumPy can compute with its elements as they are stored.

    A storage that `numpy()` has seen can never be resized again. DLPack leaves no such mark.
    """
    if tensor.dtype in _SHARED_DTYPES and tensor.is_cpu and not tensor.is_neg():
        return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: to_dlpack(tensor)))
    return None


def _can_wait_for(tensor: Tensor) -> bool:
    """Reading a value while a CUDA graph is being captured would fail the capture."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
