"""Weight decay that is added to a parameter's gradient."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.surface import publish

__all__ = ["L1Decay", "L2Decay"]


@dataclass(frozen=True)
class WeightDecay(ABC):
    coeff: float = 0.0

    @abstractmethod
    def gradient(self, weight: Tensor) -> Tensor:
        """The gradient of the penalty."""


class L1Decay(WeightDecay):
    """Penalises `coeff * sum(abs(weight))`."""

    def gradient(self, weight: Tensor) -> Tensor:
        return weight.sign() * self.coeff


class L2Decay(WeightDecay):
    """Penalises `coeff * sum(weight ** 2) / 2`."""

    def gradient(self, weight: Tensor) -> Tensor:
        return weight * self.coeff


publish(__name__)
