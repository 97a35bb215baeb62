"""`paddle.metric`: how often the right class is among the best scored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot_notebook.engine.core.state import graph_op
from sot_notebook.engine.core.tensor import Tensor, describe
from sot_notebook.engine.functions.arguments import Name
from sot_notebook.engine.surface import publish

__all__ = ["Accuracy", "Metric", "accuracy"]


class Metric(ABC):
    """`update` takes what `compute` gave for one batch, and `accumulate` reports on them all."""

    def compute(self, *args: Any) -> Any:
        return args

    @abstractmethod
    def update(self, *args: Any) -> Any: ...

    @abstractmethod
    def accumulate(self) -> Any: ...

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def name(self) -> Any: ...


class Accuracy(Metric):
    """Results are a list with one for each of `topk`, or just the one."""

    total: list[float]
    count: list[int]

    def __init__(self, topk: Sequence[int] = (1,), name: Name = None) -> None:
        self.topk, self._name = tuple(topk), name or "acc"
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """For each sample, a 1 at the rank of its class. `label` may be one-hot."""
        if label.ndim == pred.ndim and label.shape[-1] != 1:
            label = label.argmax(-1)
        return _hits("Accuracy", pred, label, max(self.topk))

    def update(self, correct: Any, *args: Any) -> float | list[float]:
        """Count a batch, and return its own accuracy."""
        ranks = np.asarray(correct)
        ranks = ranks.reshape(-1, ranks.shape[-1])
        right = [float(ranks[:, :k].sum()) for k in self.topk]
        self.total = [before + now for before, now in zip(self.total, right, strict=True)]
        self.count = [before + len(ranks) for before in self.count]
        return _shares(right, len(ranks))

    def accumulate(self) -> float | list[float]:
        return _shares(self.total, self.count[0])

    def reset(self) -> None:
        self.total, self.count = [0.0] * len(self.topk), [0] * len(self.topk)

    def name(self) -> list[str]:
        return [self._name] if max(self.topk) == 1 else [f"{self._name}_top{k}" for k in self.topk]


@graph_op
def accuracy(input: Tensor, label: Tensor, k: int = 1, *, name: Name = None) -> Tensor:
    return _hits("accuracy", input, label, k).sum(-1).mean()


def _hits(action: str, scores: Tensor, label: Tensor, k: int) -> Tensor:
    *samples, _ = scores.shape
    if label.shape not in (samples, [*samples, 1]):
        raise ValueError(f"{action}: {describe(scores)} needs one label a row, not {label.shape}")
    best = scores.argsort(-1, descending=True)[..., :k]
    return (best == label.astype(best.dtype).reshape([*samples, 1])).astype("float32")


def _shares(right: list[float], count: int) -> float | list[float]:
    shares = [each / count if count else 0.0 for each in right]
    return shares[0] if len(shares) == 1 else shares


publish(__name__)
