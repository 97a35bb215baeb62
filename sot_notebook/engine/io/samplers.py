"""Orders in which to read a data set. As in Paddle, `numpy.random.seed` fixes the random ones."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from sot_notebook.engine.nn.arguments import positive

_Item = TypeVar("_Item")


class Sampler(Generic[_Item]):
    """Subclasses define `__iter__`, which gives indices, and usually `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[_Item]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__().")


class SequenceSampler(Sampler[int]):
    def __init__(self, data_source: Sized) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None
    ) -> None:
        super().__init__(data_source)
        self.replacement, self._num_samples = replacement, num_samples

    def __iter__(self) -> Iterator[int]:
        return map(int, np.random.choice(len(self.data_source), len(self), self.replacement))

    def __len__(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples


class WeightedRandomSampler(Sampler[int]):
    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        self.weights = np.array(weights, np.float64)
        if self.weights.ndim != 1 or (self.weights < 0).any() or not self.weights.sum() > 0:
            raise ValueError("weights must be a list of numbers, none negative and not all zero.")
        self.num_samples, self.replacement = positive("num_samples", num_samples), replacement

    def __iter__(self) -> Iterator[int]:
        chances = self.weights / self.weights.sum()
        return map(int, np.random.choice(len(chances), len(self), self.replacement, chances))

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Lists of indices, from either a data set or a sampler."""

    def __init__(
        self,
        dataset: Sized | None = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None) or (shuffle and dataset is None):
            raise ValueError("BatchSampler takes a dataset, which it may shuffle, or a sampler.")
        if dataset is not None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        self.sampler = sampler
        self.batch_size, self.drop_last = positive("batch_size", batch_size), drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + bool(rest and not self.drop_last)


def batches(items: Iterable[_Item], size: int, drop_last: bool) -> Iterator[list[_Item]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        if len(batch) == size or not drop_last:
            yield batch
