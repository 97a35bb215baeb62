"""Tells backward diagnosis what the training loop does between backward passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sot_notebook.engine.core.tensor import Tensor


@dataclass(frozen=True, slots=True)
class ScalerEvent:
    """A GradScaler scaled a loss, or decided whether an optimizer may step."""

    kind: Literal["scaled", "skipped", "stepped"]
    scale: float
    loss: Tensor | None = None
    """For "scaled": the scaled loss, before its backward pass."""
    parameters: Sequence[Tensor] = ()
    """For "skipped" and "stepped": the optimizer's."""


step_listeners: list[Callable[[Any], None]] = []
"""Each is given an optimizer just before it updates its parameters."""

update_listeners: list[Callable[[Sequence[Tensor]], None]] = []
"""Each is given them again just after."""

scaler_listeners: list[Callable[[ScalerEvent], None]] = []
