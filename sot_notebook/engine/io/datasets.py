"""Collections of samples."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.random import randperm

_Sample = TypeVar("_Sample")


class Dataset(Generic[_Sample]):
    """Subclasses define `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__().")

    def __len__(self) -> int:
        # A TypeError, because list() asks for a length and lets only that one pass.
        raise TypeError(f"{type(self).__name__} does not define __len__().")


class IterableDataset(Dataset[_Sample]):
    """A stream of samples. Subclasses define `__iter__`."""

    def __iter__(self) -> Iterator[_Sample]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__().")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """A sample is one row of each tensor."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        if isinstance(tensors, Tensor):
            raise TypeError("TensorDataset takes a list of tensors, such as [features, labels].")
        if len({len(tensor) for tensor in tensors}) != 1:
            lengths = [len(tensor) for tensor in tensors]
            raise ValueError(f"TensorDataset needs tensors of one length, but got {lengths}.")
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[_Sample]):
    def __init__(self, dataset: Dataset[_Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> _Sample:
        return self.dataset[self.indices[idx]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Dataset[_Sample], lengths: Sequence[float]) -> list[Subset[_Sample]]:
    """Disjoint parts of these sizes, or of these fractions. `seed` fixes the draw."""
    total = len(dataset)
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(total * share) for share in lengths]
        spare = total - sum(sizes)
        sizes = [size + (position < spare) for position, size in enumerate(sizes)]
    else:
        sizes = [int(size) for size in lengths]
    if sum(sizes) != total or min(sizes) < 0:
        raise ValueError(f"random_split: {list(lengths)} does not add up to {total} samples.")
    order: Any = randperm(total).tolist()
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [Subset(dataset, order[start:stop]) for start, stop in bounds]
