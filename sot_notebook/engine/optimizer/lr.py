"""Learning-rate schedules. Pass one as an optimizer's `learning_rate`, and call its `step()`."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsFloat

from sot_notebook.engine.nn.arguments import one_of, positive
from sot_notebook.engine.surface import publish

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]


class LRScheduler:
    """Subclasses define `get_lr()` from `base_lr` and `last_epoch`."""

    _saved: tuple[str, ...] = ("last_epoch", "last_lr")

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if learning_rate < 0:
            raise ValueError(f"learning_rate cannot be negative, but got {learning_rate}.")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch = last_epoch
        self.verbose = verbose
        LRScheduler.step(self)

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr().")

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        if self.verbose:
            print(f"Epoch {self.last_epoch}: the learning rate is {self.last_lr}.")

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._saved}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self._saved})

    set_dict = set_state_dict


class StepDecay(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size, self.gamma = positive("step_size", step_size), gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class ExponentialDecay(StepDecay):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        super().__init__(learning_rate, 1, gamma, last_epoch, verbose)


class MultiStepDecay(LRScheduler):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect(self.milestones, self.last_epoch)


class PiecewiseDecay(LRScheduler):
    """Moves to the next of `values` at each boundary."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if len(values) <= len(boundaries):
            raise ValueError(f"{len(boundaries)} boundaries need {len(boundaries) + 1} values.")
        self.boundaries, self.values = boundaries, values
        super().__init__(values[0], last_epoch, verbose)

    def get_lr(self) -> float:
        return self.values[bisect.bisect(self.boundaries, self.last_epoch)]


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` over `decay_steps`. With `cycle`, it then rises and falls again."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps = positive("decay_steps", decay_steps)
        self.end_lr, self.power, self.cycle = end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        cycles = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        left = max(1 - self.last_epoch / (self.decay_steps * cycles), 0)
        return self.end_lr + (self.base_lr - self.end_lr) * math.pow(left, self.power)


class CosineAnnealingDecay(LRScheduler):
    """Follows a cosine that reaches `eta_min` after `T_max` epochs."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max, self.eta_min = positive("T_max", T_max), eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        height = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return self.eta_min + (self.base_lr - self.eta_min) * height


class NoamDecay(LRScheduler):
    """Rises in a line for `warmup_steps`, then falls with the square root of the step."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.d_model = positive("d_model", d_model)
        self.warmup_steps = positive("warmup_steps", warmup_steps)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rising = self.last_epoch / math.pow(self.warmup_steps, 1.5)
        falling = 1 / math.sqrt(max(self.last_epoch, 1))
        return self.base_lr * min(rising, falling) / math.sqrt(self.d_model)


class LambdaDecay(LRScheduler):
    """Multiplies the rate by `lr_lambda(epoch)`."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class LinearWarmup(LRScheduler):
    """Goes from `start_lr` to `end_lr`, then hands over to a fixed rate or another schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.learning_rate = learning_rate
        self.warmup_steps = positive("warmup_steps", warmup_steps)
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            done = self.last_epoch / self.warmup_steps
            return self.start_lr + (self.end_lr - self.start_lr) * done
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()


class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for `patience` epochs."""

    _saved = (*LRScheduler._saved, "best", "num_bad_epochs", "cooldown_counter")

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 0.0001,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode = one_of("mode", mode, ("min", "max"))
        self.threshold_mode = one_of("threshold_mode", threshold_mode, ("rel", "abs"))
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.min_lr, self.epsilon = cooldown, min_lr, epsilon
        self.best: float | None = None
        self.num_bad_epochs = self.cooldown_counter = 0
        super().__init__(learning_rate, verbose=verbose)

    def get_lr(self) -> float:
        return self.last_lr

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        if self.cooldown_counter:
            self.cooldown_counter -= 1
        elif self._improves(float(metrics)):
            self.best, self.num_bad_epochs = float(metrics), 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - lower > self.epsilon:
                self.last_lr = lower
        super().step(epoch)

    def _improves(self, metric: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return metric < self.best - margin if self.mode == "min" else metric > self.best + margin


publish(__name__)
