"""Reports each batch of PyTorch's data loaders, with its samples' indices in the dataset."""

from typing import Any

import torch

from sot_notebook.producers.autograd.arguments import tensors_in
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.batches import dataset_indices
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import WeakIdentityMap

_ITERATOR = "torch.utils.data.dataloader:_BaseDataLoaderIter"
_CAPABILITY = "Batches"


class Loaders:
    """Workers are given their indices ahead, under a number that the batch comes back with."""

    def __init__(self, forward: ForwardReporter) -> None:
        self._forward = forward
        self._drawn: WeakIdentityMap[dict[int, list[int] | None]] = WeakIdentityMap()

    def attach(self, attachment: Attachment) -> None:
        attachment.watch(f"{_ITERATOR}._next_index", _CAPABILITY, self._drawing)
        attachment.watch(f"{_ITERATOR}.__next__", _CAPABILITY, self._loading)

    def _drawing(self, batches: Any) -> Watching:
        indices, error = yield
        if error is None:
            drawn = self._drawn.get_or_make(batches, lambda _: {})
            drawn[vars(batches).get("_send_idx", 0)] = dataset_indices(indices)

    def _loading(self, batches: Any) -> Watching:
        batch, error = yield
        serial = vars(batches).get("_rcvd_idx", 1) - 1
        indices = (self._drawn.get(batches) or {}).pop(serial, None)
        if not vars(batches).get("_in_order", True):
            self._drawn.discard(batches)
            indices = None
        if error is None:
            self._forward.loaded([*tensors_in(batch, torch.Tensor)], indices)
