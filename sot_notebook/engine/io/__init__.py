"""`paddle.io`: data sets, and batches of them."""

from sot_notebook.engine.io.datasets import (
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from sot_notebook.engine.io.loader import DataLoader, get_worker_info
from sot_notebook.engine.io.samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequenceSampler,
    WeightedRandomSampler,
)
from sot_notebook.engine.surface import publish

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "TensorDataset",
    "WeightedRandomSampler",
    "get_worker_info",
    "random_split",
]

publish(__name__)
