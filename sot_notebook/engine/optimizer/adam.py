"""Adam and AdamW."""

import math
from collections.abc import Callable

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.clip import GradientClip
from sot_notebook.engine.optimizer.base import Optimizer, Parameters, Update
from sot_notebook.engine.optimizer.lr import LRScheduler
from sot_notebook.engine.regularizer import WeightDecay


class Adam(Optimizer):
    """`lazy_mode` concerns sparse gradients, and so has no effect here."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: float | WeightDecay | None = None,
        grad_clip: GradientClip | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        *,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"beta1 and beta2 must be in [0, 1), but got {beta1} and {beta2}.")
        shared = learning_rate, parameters, weight_decay, grad_clip, multi_precision
        super().__init__(*shared, beta1=beta1, beta2=beta2, epsilon=epsilon, amsgrad=amsgrad)

    def _descent(self, update: Update) -> Tensor:
        settings, memory = update.settings, update.memory
        beta1, beta2 = settings["beta1"], settings["beta2"]
        mean = update.average("moment1", update.gradient, beta1)
        square = update.average("moment2", update.gradient.square(), beta2)
        if settings["amsgrad"]:
            square = memory["moment2_max"] = square.maximum(memory.get("moment2_max", square))
        steps = memory["steps"] = memory.get("steps", 0) + 1
        # Both averages start at zero; this undoes that bias in the scalars, not in the tensors.
        correction = math.sqrt(1 - beta2**steps)
        rate: float = update.rate * correction / (1 - beta1**steps)
        epsilon: float = settings["epsilon"] * correction
        return mean / (square.sqrt() + epsilon) * rate


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly, not through the gradient."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Parameters | None = None,
        weight_decay: float = 0.01,
        *,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: GradientClip | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if not isinstance(weight_decay, int | float):
            raise TypeError(f"AdamW's weight_decay must be a number, not {weight_decay!r}.")
        shared = learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip
        super().__init__(*shared, multi_precision=multi_precision, amsgrad=amsgrad)
        self._decays = apply_decay_param_fun

    def _decay(self, update: Update) -> None:
        if self._decays is None or self._decays(update.parameter.name):
            update.weight = update.weight * (1 - update.rate * update.settings["weight_decay"])
