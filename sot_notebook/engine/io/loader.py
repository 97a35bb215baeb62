"""`DataLoader`: reads samples, and stacks each batch of them into tensors."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

import sot_notebook.engine as paddle
from sot_notebook.engine.core.devices import Device
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.io.datasets import IterableDataset
from sot_notebook.engine.io.samplers import BatchSampler, batches
from sot_notebook.engine.nn.arguments import positive


class DataLoader:
    """Each batch is read when it is asked for, in the calling thread, where a debugger sees it.

    So the options from `num_workers` on, which tune Paddle's workers and queues, change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        places: Device | Sequence[Device] = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: int = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        streams = isinstance(dataset, IterableDataset)
        if streams and (shuffle or batch_sampler is not None):
            raise ValueError("An IterableDataset sets its own order: it cannot be sampled.")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("batch_sampler replaces batch_size, shuffle and drop_last.")
        if batch_size is not None:
            positive("batch_size", batch_size)
        if batch_sampler is None and batch_size is not None and not streams:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        self.dataset, self.batch_sampler, self.collate_fn = dataset, batch_sampler, collate_fn
        self.batch_size, self.drop_last = batch_size, drop_last
        self._place: Any = places[0] if isinstance(places, list | tuple) else places

    def __len__(self) -> int:
        return len(self.dataset if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        collate = self.collate_fn or (None if self.batch_size is None else _stacked)
        for indices, samples in self._samples():
            batch = [_as_tensors(collate(samples) if collate else samples, self._place)]
            if installed:
                notify("batch_loaded", batch[0], indices)
            yield batch.pop()  # So that this frame does not keep it alive.

    def __call__(self) -> Iterator[Any]:
        return iter(self)

    def _samples(self) -> Iterable[tuple[Any, Any]]:
        """Any sampler's indices, and lists of samples, or single ones if there is no batch size."""
        dataset = self.dataset
        if self.batch_sampler is not None:
            return ((drawn, [dataset[index] for index in drawn]) for drawn in self.batch_sampler)
        if self.batch_size is not None:
            return zip(repeat(None), batches(dataset, self.batch_size, self.drop_last))
        if isinstance(dataset, IterableDataset):
            return zip(repeat(None), dataset)
        return ((None, dataset[index]) for index in range(len(dataset)))


def get_worker_info() -> None:
    """None, as in any process that is not one of Paddle's workers."""


def _stacked(samples: Sequence[Any]) -> Any:
    """Samples of one structure as that structure of batches."""
    first = samples[0]
    if isinstance(first, np.ndarray | Tensor):
        if odd := [sample for sample in samples if tuple(sample.shape) != tuple(first.shape)]:
            raise ValueError(
                f"A batch has samples of shapes {list(first.shape)} and {list(odd[0].shape)}: "
                "pad them, or give the DataLoader a collate_fn."
            )
        return paddle.stack(samples) if isinstance(first, Tensor) else np.stack(samples)
    if isinstance(first, int | float | np.number | np.bool_):
        return np.array(samples)
    if isinstance(first, str | bytes):
        return list(samples)
    if isinstance(first, Mapping):
        return {key: _stacked([sample[key] for sample in samples]) for key in first}
    if isinstance(first, Sequence):
        if len({len(sample) for sample in samples}) > 1:
            raise ValueError(
                "A batch has samples of different lengths: pad them, or give the DataLoader a "
                "collate_fn."
            )
        return [_stacked(field) for field in zip(*samples, strict=True)]
    raise TypeError(f"A {type(first).__name__} cannot be batched without a collate_fn.")


def _as_tensors(batch: Any, place: Device) -> Any:
    if isinstance(batch, np.ndarray):
        return paddle.to_tensor(batch, place=place)
    if isinstance(batch, Tensor):
        return (batch if batch.stop_gradient else batch.detach()).to(device=place)
    if isinstance(batch, Mapping):
        return {key: _as_tensors(value, place) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return [_as_tensors(item, place) for item in batch]
    return batch
