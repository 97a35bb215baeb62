"""Reports each batch of Paddle's data loaders, with its samples' indices in the dataset."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import paddle

from sot_notebook.producers.autograd.arguments import tensors_in
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.batches import dataset_indices
from sot_notebook.support.patches import Watching
from sot_notebook.support.weak import WeakIdentityMap

_ITERATOR = "paddle.io.dataloader.dataloader_iter:_DataLoaderIter"
_CAPABILITY = "Batches"


class Loaders:
    """Another thread draws the indices ahead and makes the batches, which come back in order."""

    def __init__(self, forward: ForwardReporter) -> None:
        self._forward = forward
        self._drawn: WeakIdentityMap[deque[list[int] | None]] = WeakIdentityMap()

    def attach(self, attachment: Attachment) -> None:
        attachment.defer(self._drawn.clear)
        attachment.replace(f"{_ITERATOR}Base._index_sampler", _CAPABILITY, self._recording)
        for loader in ("SingleProcess", "MultiProcess"):
            attachment.watch(f"{_ITERATOR}{loader}.__next__", _CAPABILITY, self._loading)

    def _recording(self, sampler: property) -> property:
        def sampler_of(batches: Any) -> Iterable[object]:
            if batches._dataset_kind != paddle.io.dataloader.worker._DatasetKind.MAP:
                return sampler.__get__(batches)  # type: ignore[no-any-return]
            self._drawn[batches] = deque()
            return self._passed_on(iter(sampler.__get__(batches)), weakref.ref(batches))

        return property(sampler_of)

    def _passed_on(self, drawn: Iterator[object], batches: "weakref.ref[Any]") -> Iterator[object]:
        for indices in drawn:
            # An iterator may outlive the run, which then takes nothing more off the queue.
            if (queue := self._drawn.get(batches())) is not None:
                queue.append(dataset_indices(indices))
            yield indices

    def _loading(self, batches: Any) -> Watching:
        batch, error = yield
        if error is not None:
            return
        drawn = self._drawn.get(batches)
        is_table = type(batches._dataset) is paddle.io.TensorDataset
        is_plain = batches._collate_fn is paddle.io.dataloader.collate.default_collate_fn
        tables = batches._dataset.tensors if is_table and is_plain else ()
        self._forward.loaded(
            [*tensors_in(batch, paddle.Tensor)],
            drawn.popleft() if drawn else None,
            [table if isinstance(table, paddle.Tensor) else None for table in tables],
        )
