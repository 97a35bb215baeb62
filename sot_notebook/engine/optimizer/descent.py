"""Gradient descent, plain and with momentum."""

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.clip import GradientClip
from sot_notebook.engine.optimizer.base import Optimizer, Parameters, Update
from sot_notebook.engine.optimizer.lr import LRScheduler
from sot_notebook.engine.regularizer import WeightDecay


class SGD(Optimizer):
    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters | None = None,
        weight_decay: float | WeightDecay | None = None,
        grad_clip: GradientClip | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, multi_precision)

    def _descent(self, update: Update) -> Tensor:
        return update.gradient * update.rate


class Momentum(Optimizer):
    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters | None = None,
        use_nesterov: bool = False,
        weight_decay: float | WeightDecay | None = None,
        grad_clip: GradientClip | None = None,
        multi_precision: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        shared = learning_rate, parameters, weight_decay, grad_clip, multi_precision
        super().__init__(*shared, momentum=momentum, use_nesterov=use_nesterov)

    def _descent(self, update: Update) -> Tensor:
        momentum = update.settings["momentum"]
        direction = update.accumulate("velocity", update.gradient, momentum)
        if update.settings["use_nesterov"]:
            direction = update.gradient + direction * momentum
        return direction * update.rate


class RMSProp(Optimizer):
    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters | None = None,
        weight_decay: float | WeightDecay | None = None,
        grad_clip: GradientClip | None = None,
        name: str | None = None,
    ) -> None:
        shared = learning_rate, parameters, weight_decay, grad_clip, False
        super().__init__(*shared, rho=rho, epsilon=epsilon, momentum=momentum, centered=centered)

    def _descent(self, update: Update) -> Tensor:
        settings, gradient = update.settings, update.gradient
        spread = update.average("mean_square", gradient.square(), settings["rho"])
        if settings["centered"]:
            spread = spread - update.average("mean_grad", gradient, settings["rho"]).square()
        step = gradient * update.rate / (spread + settings["epsilon"]).sqrt()
        return update.accumulate("momentum", step, settings["momentum"])
