"""Gradient clipping that changes `grad` in place."""

from collections.abc import Iterable

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.core.writes import overwrite
from sot_notebook.engine.nn.bookkeeping import bookkeeping
from sot_notebook.engine.nn.clip import joint_norm
from sot_notebook.engine.surface import publish

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Shrink the gradients to a joint norm of at most `max_norm`. Returns the norm before."""
    gradients = _gradients(parameters)
    if not gradients:
        return paddle.zeros([])
    with bookkeeping():
        norm = joint_norm(gradients, float(norm_type))
        if error_if_nonfinite and not norm.isfinite():
            raise RuntimeError(f"The gradients cannot be clipped: their norm is {norm}.")
        factor = (max_norm / (norm + 1e-6)).clip(max=1)
        for gradient in gradients:
            overwrite(gradient, gradient * factor)
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    with bookkeeping():
        for gradient in _gradients(parameters):
            overwrite(gradient, gradient.clip(-clip_value, clip_value))


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    chosen = [parameters] if isinstance(parameters, Tensor) else parameters
    return [parameter.grad for parameter in chosen if parameter.grad is not None]


publish(__name__)
