"""Gradient clipping: the classes that an optimizer takes as `grad_clip`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import sot_notebook.engine as paddle
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.nn.arguments import positive
from sot_notebook.engine.nn.bookkeeping import bookkeeping, widened


class GradientClip(ABC):
    def __call__(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
        """Each parameter with its gradient, clipped unless its `need_clip` is False."""
        chosen = {p: gradient for p, gradient in pairs if getattr(p, "need_clip", True)}
        if chosen:
            with bookkeeping():
                chosen = dict(zip(chosen, self._clip(list(chosen.values())), strict=True))
        return [(p, chosen.get(p, gradient)) for p, gradient in pairs]

    @abstractmethod
    def _clip(self, gradients: list[Tensor]) -> list[Tensor]: ...


class ClipGradByValue(GradientClip):
    """Limits each element to `[min, max]`, by default `[-max, max]`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = max, -max if min is None else min
        if self.min > self.max:
            raise ValueError(f"ClipGradByValue: the range [{self.min}, {self.max}] is empty.")

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [gradient.clip(self.min, self.max) for gradient in gradients]


class ClipGradByGlobalNorm(GradientClip):
    """Shrinks all gradients by one factor, until their joint norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = positive("clip_norm", clip_norm)

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return _shrunk(gradients, self.clip_norm)


class ClipGradByNorm(GradientClip):
    """Shrinks each gradient until its own norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = positive("clip_norm", clip_norm)

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [_shrunk([gradient], self.clip_norm)[0] for gradient in gradients]


def _shrunk(gradients: list[Tensor], limit: float) -> list[Tensor]:
    factor = limit / joint_norm(gradients, 2).clip(min=limit)
    return [gradient * factor for gradient in gradients]


def joint_norm(tensors: Sequence[Tensor], p: float) -> Tensor:
    """The norm of all the elements as one vector."""
    norms = [paddle.norm(widened(tensor).flatten(), p=p) for tensor in tensors]
    return paddle.norm(paddle.stack(norms), p=p)
