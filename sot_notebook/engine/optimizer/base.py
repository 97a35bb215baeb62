"""What all optimizers share: groups, clipping, weight decay, master weights and state dicts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import sot_notebook.engine as paddle
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.core.writes import overwrite, subtract_from
from sot_notebook.engine.kernels.compiling import SMALLEST_FUSED, Meter
from sot_notebook.engine.nn.bookkeeping import bookkeeping, widened
from sot_notebook.engine.nn.clip import GradientClip
from sot_notebook.engine.optimizer.formulas import Formula, Sheet, fits_one_kernel
from sot_notebook.engine.optimizer.lr import LRScheduler
from sot_notebook.engine.regularizer import L2Decay, WeightDecay

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]
"""Tensors, or groups: dicts with "params" and any settings that differ from the optimizer's."""

_SCHEDULER = "LR_Scheduler"


@dataclass(slots=True)
class Update:
    """One parameter's share of a step. Half-precision tensors arrive as float32."""

    parameter: Tensor
    weight: Tensor
    gradient: Tensor
    rate: float
    settings: Mapping[str, Any]
    memory: dict[str, Any]
    """What the optimizer keeps for this parameter. Its tensors are replaced, never written to."""

    def average(self, name: str, value: Tensor, decay: float) -> Tensor:
        """Move a remembered average, which starts at zero, towards `value`."""
        return self.accumulate(name, value * (1 - decay), decay)

    def accumulate(self, name: str, value: Tensor, decay: float) -> Tensor:
        """Add `value` to a remembered sum that fades by `decay`."""
        total: Tensor = self.memory[name] * decay + value if name in self.memory else value.clone()
        self.memory[name] = total
        return total


class Optimizer(ABC):
    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters | None,
        weight_decay: float | WeightDecay | None,
        grad_clip: GradientClip | None,
        multi_precision: bool,
        **settings: Any,
    ) -> None:
        if not isinstance(learning_rate, int | float | LRScheduler):
            raise TypeError(f"learning_rate must be a number or a schedule, not {learning_rate!r}.")
        if grad_clip is not None and not isinstance(grad_clip, GradientClip):
            raise TypeError(f"grad_clip must be one of nn.ClipGradBy..., not {grad_clip!r}.")
        self._learning_rate = learning_rate
        self._multi_precision = multi_precision
        self._master_grad = False
        self._meter = Meter()
        # A group's "learning_rate" is a multiple of the optimizer's.
        settings.update(learning_rate=1.0, weight_decay=weight_decay, grad_clip=grad_clip)
        self._param_groups = _groups(parameters, settings)
        self._parameter_list = [p for group in self._param_groups for p in group["params"]]
        self._memory: dict[Tensor, dict[str, Any]] = {p: {} for p in self._parameter_list}
        if installed:
            notify("optimizer_made", self)

    def step(self) -> None:
        """Update every trainable parameter that has a gradient."""
        if installed:
            notify("stepping", self)
        rate = self.get_lr()
        with bookkeeping():
            for group in self._param_groups:
                trained = [(p, p.grad) for p in group["params"] if not p.stop_gradient]
                pairs = [(p, widened(gradient)) for p, gradient in trained if gradient is not None]
                if group["grad_clip"] is not None:
                    pairs = group["grad_clip"](pairs)
                for parameter, gradient in pairs:
                    self._apply(parameter, gradient, rate * group["learning_rate"], group)
        if installed:
            notify("updated", self._parameter_list)

    def minimize(self, loss: Tensor) -> None:
        """The same as `step`. As in Paddle, it does not call `loss.backward()`."""
        self.step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        for parameter in self._parameter_list:
            parameter.clear_gradient(set_to_zero)
        if installed:
            notify("cleared", self._parameter_list)

    clear_gradients = clear_grad

    def get_lr(self) -> float:
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr cannot change a learning rate that a schedule controls.")
        self._learning_rate = float(value)

    def state_dict(self) -> dict[str, Any]:
        """What is remembered for each parameter, by its position, and the schedule's state."""
        saved: dict[str, Any] = {
            f"{position}.{name}": value
            for position, memory in enumerate(self._memory.values())
            for name, value in memory.items()
        }
        if isinstance(self._learning_rate, LRScheduler):
            saved[_SCHEDULER] = self._learning_rate.state_dict()
        return saved

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        parameters = {str(position): p for position, p in enumerate(self._parameter_list)}
        memory: dict[Tensor, dict[str, Any]] = {p: {} for p in self._memory}
        for key, value in state_dict.items():
            if key == _SCHEDULER:
                continue
            position, _, name = key.partition(".")
            parameter = parameters.get(position)
            value = value if isinstance(value, int) else paddle.to_tensor(value)
            if parameter is None or getattr(value, "shape", parameter.shape) != parameter.shape:
                raise ValueError(f"The state dict's {key!r} fits none of this optimizer's tensors.")
            memory[parameter][name] = value
        if isinstance(self._learning_rate, LRScheduler) and _SCHEDULER in state_dict:
            self._learning_rate.set_state_dict(state_dict[_SCHEDULER])
        self._memory = memory

    @abstractmethod
    def _descent(self, update: Update) -> Tensor:
        """What this step takes from the weight."""

    def _decay(self, update: Update) -> None:
        """Add the parameter's own penalty, or else its group's, to the gradient."""
        if decay := _penalty(update.parameter, update.settings):
            penalty = decay if isinstance(decay, WeightDecay) else L2Decay(decay)
            update.gradient = update.gradient + penalty.gradient(update.weight)

    def _apply(
        self, parameter: Tensor, gradient: Tensor, rate: float, settings: Mapping[str, Any]
    ) -> None:
        memory = self._memory[parameter]
        keeps_master = self._multi_precision and parameter._dtype.is_half
        weight = memory["master"] if keeps_master and "master" in memory else widened(parameter)
        rate *= getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)
        update = Update(parameter, weight, gradient, rate, settings, memory)
        if self._is_worth_fusing(update) and self._apply_fused(update):
            return
        self._decay(update)
        descent = self._descent(update)
        if update.weight is parameter:
            subtract_from(parameter, descent)
            return
        weight = update.weight - descent
        if keeps_master:
            memory["master"] = weight
        overwrite(parameter, weight)

    def _is_worth_fusing(self, update: Update) -> bool:
        size = update.gradient._array.size
        passes = 2 + 3 * len(update.memory)
        if size < SMALLEST_FUSED or not self._meter.is_hot_after(size * passes):
            return False
        penalty = _penalty(update.parameter, update.settings)
        is_linear = type(penalty) is L2Decay or not isinstance(penalty, WeightDecay)
        return is_linear and not any(observer.sees_bookkeeping for observer, _ in installed)

    def _apply_fused(self, update: Update) -> bool:
        """Do the same arithmetic as one kernel, if one can read these tensors."""
        parameter, memory = update.parameter, update.memory
        kept = {name: value for name, value in memory.items() if isinstance(value, Tensor)}
        if not fits_one_kernel(parameter, [update.gradient, *kept.values()]):
            return False
        sheet: Any = Sheet(parameter)
        gradient = sheet.tensor(update.gradient)
        noted = memory | {name: sheet.tensor(value) for name, value in kept.items()}
        update = Update(parameter, sheet.weight, gradient, update.rate, update.settings, noted)
        self._decay(update)
        weight = update.weight - self._descent(update)
        formulas = {name: value for name, value in noted.items() if isinstance(value, Formula)}
        tensors = sheet.compute(weight, list(formulas.values()))
        if tensors is not None:
            memory.update(noted, **dict(zip(formulas, tensors, strict=True)))
        return tensors is not None


def _penalty(parameter: Tensor, settings: Mapping[str, Any]) -> float | WeightDecay | None:
    own: WeightDecay | None = getattr(parameter, "regularizer", None)
    return own or settings["weight_decay"]


def _groups(parameters: Parameters | None, defaults: Mapping[str, Any]) -> list[dict[str, Any]]:
    if parameters is None or isinstance(parameters, Tensor | Mapping):
        raise TypeError("parameters must be a list of tensors, such as model.parameters().")
    items: list[Any] = list(parameters)
    if not items:
        raise ValueError("parameters is empty, so the optimizer would train nothing.")
    groups = []
    seen: set[Tensor] = set()
    for group in items if isinstance(items[0], Mapping) else [{"params": items}]:
        members = list(dict.fromkeys(group["params"]))
        if stray := [member for member in members if not isinstance(member, Tensor)]:
            raise TypeError(f"parameters must hold tensors, not {type(stray[0]).__name__}.")
        if shared := [member.name for member in members if member in seen]:
            raise ValueError(f"{shared[0] or 'A tensor'} is in more than one parameter group.")
        seen.update(members)
        groups.append({**defaults, **group, "params": members})
    return groups
