"""What taping and replaying a step need to know of PyTorch."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.tape_adapter import TapeAdapter
from sot_notebook.producers.torch.backward import values
from sot_notebook.producers.torch.backward.mode import FunctionMode
from sot_notebook.producers.torch.backward.reader import TorchReader

_PLAIN = torch.Tensor, torch.nn.Parameter
_Modes: TypeAlias = tuple[bool, bool, tuple[tuple[str, Any], ...]]
"""Grad mode, inference mode, and each kind of device for which autocast is on, with its dtype."""


class TorchTaping(TapeAdapter):
    """PyTorch's `TapeAdapter`, for one run."""

    constants = (
        *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
        *(np.ndarray, np.generic),
    )

    def __init__(self, reader: TorchReader, mode: FunctionMode) -> None:
        self._reader, self._mode = reader, mode
        self._accelerators: set[Any] = set()
        """The devices that taped tensors have been on, each of which has a random state."""

    def can_copy(self, tensor: Tensor) -> bool:
        if type(tensor) not in _PLAIN or not values.is_readable(tensor):
            return False
        if not tensor.is_cpu:
            self._accelerators.add(tensor.device)
        return True

    def is_parameter(self, tensor: Tensor) -> bool:
        return type(tensor) is torch.nn.Parameter

    def is_float_scalar(self, result: Tensor) -> bool:
        if not (result.is_cpu or result.is_meta):
            self._accelerators.add(result.device)
        return bool(result.numel() == 1 and result.is_floating_point())

    def has_hook(self, leaf: Tensor) -> bool:
        return bool(leaf._backward_hooks or leaf._post_accumulate_grad_hooks)

    def obstacle(self) -> str:
        if torch._C._autograd._top_saved_tensors_default_hooks(False) is not None:
            return "hooks on saved tensors are in use, as in a checkpoint"
        return ""

    def address(self, tensor: Tensor) -> int:
        return int(tensor.untyped_storage()._cdata)

    def version(self, tensor: Tensor) -> int:
        try:
            return int(tensor._version)
        except RuntimeError:  # A tensor from inference mode has no counter.
            return 0

    def copy(self, tensor: Tensor, shares_memory: bool, is_trainable: bool) -> Tensor:
        copy = tensor.detach() if shares_memory else tensor.detach().clone()
        return copy.requires_grad_() if is_trainable else copy

    def modes(self) -> _Modes:
        autocasts: tuple[tuple[str, Any], ...] = ()
        if torch._C._is_any_autocast_enabled():
            enabled = filter(torch.is_autocast_enabled, self._device_kinds())
            autocasts = tuple((kind, torch.get_autocast_dtype(kind)) for kind in enabled)
        return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocasts

    @contextmanager
    def in_modes(self, modes: _Modes | None) -> Iterator[None]:
        grad_enabled, inference, autocasts = modes or (True, False, ())
        with ExitStack() as settings:
            settings.enter_context(torch.inference_mode(inference))
            settings.enter_context(torch.set_grad_enabled(grad_enabled))
            # A replay may start inside a checkpoint, whose hooks must not be given its tensors.
            ignore_hooks = torch._C._autograd._saved_tensors_hooks_set_tracing
            settings.callback(ignore_hooks, ignore_hooks(True))
            # Not `torch.autocast`, which empties the program's cache of casts as it ends.
            settings.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            torch.set_autocast_cache_enabled(False)
            for kind in self._device_kinds():
                settings.callback(_set_autocast, kind, *_autocast(kind))
                dtype = dict(autocasts).get(kind)
                _set_autocast(kind, dtype is not None, dtype or torch.get_autocast_dtype(kind))
            yield

    def random_state(self) -> dict[Any, Tensor]:
        states = {it: torch.get_device_module(it).get_rng_state(it) for it in self._accelerators}
        return {None: torch.get_rng_state(), **states}

    def set_random_state(self, state: dict[Any, Tensor]) -> None:
        for device, numbers in state.items():
            if device is None:
                torch.set_rng_state(numbers)
            else:
                torch.get_device_module(device).set_rng_state(numbers, device)

    @contextmanager
    def observed(self) -> Iterator[None]:
        depth = torch._C._len_torch_function_stack()
        others = [torch._C._pop_torch_function_stack() for _ in range(depth)]
        try:
            with torch._C._EnableTorchFunction(), self._mode.switched(True):
                yield
        finally:
            for mode in reversed(others):
                torch._C._push_on_torch_function_stack(mode)

    def set_paused(self, is_paused: bool) -> None:
        self._reader.forget_earlier_nodes()

    def _device_kinds(self) -> list[str]:
        kinds = {"cpu", *(device.type for device in self._accelerators)}
        return sorted(filter(torch.amp.is_autocast_available, kinds))


def _autocast(kind: str) -> tuple[bool, Any]:
    return torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)


def _set_autocast(kind: str, is_enabled: bool, dtype: Any) -> None:
    torch.set_autocast_enabled(kind, is_enabled)
    torch.set_autocast_dtype(kind, dtype)
