"""Remembers which line last wrote to each piece of PyTorch's memory."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.torch.backward import values
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import OwnReference, WeakIdentityMap


class _FusedStep(NamedTuple):
    number: int
    stack: RawStack


class _Conversion(NamedTuple):
    original: OwnReference[Tensor]
    write: RawStack | None
    """The latest write to the original when it was converted."""

    def is_of(self, tensor: Tensor) -> bool:
        return self.original() is tensor


class Writes:
    """The latest in-place write to each storage. Moving a tensor, as `to` does, is no write."""

    def __init__(self) -> None:
        self.fused_steps = 0
        """How many calls of a fused optimizer's kernel there have been."""
        self._latest: WeakIdentityMap[RawStack] = WeakIdentityMap()
        self._fused: WeakIdentityMap[_FusedStep] = WeakIdentityMap()
        self._conversions: WeakIdentityMap[_Conversion] = WeakIdentityMap()

    def latest(self, tensor: Tensor) -> RawStack | None:
        return self._latest.get(values.storage(tensor))

    def note(self, tensor: Tensor, stack: RawStack) -> None:
        self._latest[values.storage(tensor)] = stack

    def note_fused_step(self, parameters: Iterable[Tensor], stack: RawStack) -> None:
        """A fused kernel leaves version counters alone, so autograd does not notice its write."""
        self.fused_steps += 1
        for tensor in filter(values.is_readable, parameters):
            self._fused[values.storage(tensor)] = _FusedStep(self.fused_steps, stack)

    def fused_step_after(self, tensor: Tensor, earlier_steps: int) -> RawStack | None:
        """The fused step that has written to `tensor`, if that was not among the earlier ones."""
        step = self._fused.get(values.storage(tensor))
        return step.stack if step is not None and step.number > earlier_steps else None

    def note_conversion(self, source: Tensor, result: Tensor) -> None:
        """`result` has the values of `source`, perhaps in another dtype, device or layout."""
        if result is source or not values.is_readable(source):
            return
        first = self._conversions.get(source)
        self._conversions[result] = first or _Conversion(OwnReference(source), self.latest(source))

    def is_move(self, target: Tensor, source: Tensor) -> bool:
        """Whether `target.data = source` will leave the same values, and no new infinity."""
        if source is target:
            return True
        made = self._conversions.get(source)
        if made is None or not made.is_of(target) or not values.is_readable(source):
            return False
        if self.latest(target) is not made.write or self.latest(source) not in (None, made.write):
            return False
        narrows = source.itemsize <= target.itemsize and source.dtype != target.dtype
        if narrows and not math.isfinite(values.norm(source)):
            return _count_finite(source) == _count_finite(target)
        return True

    def note_move(self, target: Tensor, source: Tensor) -> None:
        """`target` is about to take the memory of `source`. Its latest write goes along."""
        if (stack := self.latest(target)) is not None:
            self._latest[values.storage(source)] = stack


def _count_finite(tensor: Tensor) -> int:
    return int(values.local(tensor).isfinite().sum())
