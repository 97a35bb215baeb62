"""`GradScaler`: loss scaling, which keeps small float16 gradients from rounding to zero."""

from collections.abc import Mapping
from typing import Any

from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.state import swap_amp
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.core.writes import overwrite
from sot_notebook.engine.nn.arguments import positive
from sot_notebook.engine.nn.bookkeeping import bookkeeping, widened
from sot_notebook.engine.ops import arithmetic
from sot_notebook.engine.optimizer.base import Optimizer

# Their own names tell them from the model's arithmetic, in a dump and in a backward graph.
SCALE_LOSS = arithmetic.scale.named("scale_loss")
UNSCALE = arithmetic.div_scale.named("unscale")

_SAVED = (
    "incr_ratio",
    "decr_ratio",
    "incr_every_n_steps",
    "decr_every_n_nan_or_inf",
    "incr_count",
    "decr_count",
    "use_dynamic_loss_scaling",
    "scale",
)


class GradScaler:
    """Scale the loss, `step` the optimizer, then `update`.

    A step whose gradients hold Inf or NaN is skipped and the scale shrinks. After enough good
    steps in a row, it grows.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        if not 0 < decr_ratio < 1 < incr_ratio:
            raise ValueError(
                f"Expected 0 < decr_ratio < 1 < incr_ratio, but got {decr_ratio} and {incr_ratio}."
            )
        self._enable = enable
        self._scale = float(positive("init_loss_scaling", init_loss_scaling))
        self._incr_ratio, self._decr_ratio = incr_ratio, decr_ratio
        self._incr_every_n_steps = incr_every_n_steps
        self._decr_every_n_nan_or_inf = decr_every_n_nan_or_inf
        self._use_dynamic_loss_scaling = use_dynamic_loss_scaling
        self._incr_count = self._decr_count = 0
        self._finite: dict[Optimizer, bool] = {}
        """For each optimizer unscaled since the last update, whether its gradients were."""
        self._stepped: set[Optimizer] = set()

    def is_enable(self) -> bool:
        return self._enable

    def scale(self, var: Tensor) -> Tensor:
        if not self._enable:
            return var
        outer = swap_amp(None)
        try:
            scaled = SCALE_LOSS(widened(var), scale=self._scale, bias=0)
        finally:
            swap_amp(outer)
        if installed:
            notify("loss_scaled", scaled, self._scale)
        return scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale, so that they can be read or clipped before `step`."""
        if not self._enable:
            return
        if optimizer in self._finite:
            raise RuntimeError("These gradients are already unscaled. Call update() first.")
        finite = True
        with bookkeeping():
            for parameter in optimizer._parameter_list:
                if parameter.grad is None:
                    continue
                unscaled = UNSCALE(widened(parameter.grad), divisor=self._scale)
                if optimizer._master_grad:
                    parameter.grad = unscaled
                else:
                    overwrite(parameter.grad, unscaled)
                finite = finite and bool(parameter.grad.isfinite().all())
        self._finite[optimizer] = finite

    def step(self, optimizer: Optimizer) -> None:
        if not self._enable:
            optimizer.step()
            return
        if optimizer in self._stepped:
            raise RuntimeError("This optimizer has already stepped. Call update() first.")
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        if installed:
            notify("scaler_decided", optimizer._parameter_list, not self._finite[optimizer])
        if self._finite[optimizer]:
            optimizer.step()
        self._stepped.add(optimizer)
        if not self._use_dynamic_loss_scaling:
            # With a fixed scale, Paddle programs do not call update().
            self._stepped.remove(optimizer)
            del self._finite[optimizer]

    def update(self) -> None:
        outcomes, self._finite, self._stepped = self._finite.values(), {}, set()
        if not outcomes or not self._use_dynamic_loss_scaling:
            return
        if all(outcomes):
            self._incr_count, self._decr_count = self._incr_count + 1, 0
            if self._incr_count >= self._incr_every_n_steps:
                self._scale, self._incr_count = self._scale * self._incr_ratio, 0
        else:
            self._incr_count, self._decr_count = 0, self._decr_count + 1
            if self._decr_count >= self._decr_every_n_nan_or_inf:
                self._scale, self._decr_count = self._scale * self._decr_ratio, 0

    def minimize(self, optimizer: Optimizer, loss: Tensor | None = None) -> None:
        """`step`, then `update`."""
        self.step(optimizer)
        self.update()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in _SAVED} if self._enable else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if self._enable:
            vars(self).update({f"_{name}": state_dict[name] for name in _SAVED})
