"""Notes what a node saves as it is made, on the versions that cannot show it later.

There the only way to a saved tensor is to unpack it. That raises once the tensor is stale, and it
runs the user's code if a hook packed it, as checkpointing does. No tensor is kept alive.
"""

import threading
from typing import Any, NamedTuple

import torch

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.torch.backward import values
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import OwnReference

POP_HOOKS = "torch._C._autograd:_pop_saved_tensors_default_hooks"
_KEY = object()


class _View(NamedTuple):
    """A tensor, as a way of looking at a storage."""

    storage: OwnReference[Any]
    dtype: Any
    geometry: tuple[Any, ...]


class _ThreadState(threading.local):
    first_unhooked = 0
    """The number of this thread's first node since saved-tensor hooks were last in force."""


_thread = _ThreadState()


def popping_hooks() -> Watching:
    """Watches `POP_HOOKS`."""
    _thread.first_unhooked = torch.autograd._get_sequence_nr()
    yield


def is_unhooked(native: Any) -> bool:
    """Whether a node that this thread has just made is known to have no hook on what it saved."""
    has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
    return not has_hooks and native._sequence_nr() >= _thread.first_unhooked


def keep(native: Any, saved: dict[str, Tensor]) -> None:
    parts = ((name, values.local(it)) for name, it in saved.items() if values.is_readable(it))
    native.metadata[_KEY] = {name: _view(part) for name, part in parts}


def were_kept(native: Any) -> bool:
    return _KEY in native.metadata


def tensors(native: Any) -> dict[str, Tensor]:
    """New tensors over the memory of those that were saved, if that is still there."""
    found = {}
    for name, view in native.metadata.get(_KEY, {}).items():
        # `set_` would give memory back to a storage that sharded training has emptied.
        if (storage := view.storage()) is not None and storage.nbytes():
            empty = torch.empty(0, dtype=view.dtype, device=storage.device)
            found[name] = empty.set_(storage, *view.geometry)
    return found


def _view(tensor: Tensor) -> _View:
    geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
    return _View(OwnReference(tensor.untyped_storage()), tensor.dtype, geometry)
