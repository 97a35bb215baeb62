"""The `no-gradient` warning: an optimizer holds a parameter that never gets a gradient."""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, line_of, place
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.training.check import TrainingCheck, grouped
from sot_notebook.diagnosis.training.records import (
    ENOUGH_STEPS,
    OptimizerHistory,
    ParameterHistory,
)
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import WeakIdentityMap


class _Reason(enum.Enum):
    """What the blamed line did, with the advice for it."""

    FROZEN = (
        "This line froze {them}.",
        "Leave {them} trainable, or keep {them} out of the optimizer if this is meant.",
    )
    FROZEN_EARLIER = "All that this optimizer holds is frozen.", ""
    CHECKPOINT = (
        "No input of this reentrant checkpoint needs a gradient, so nothing inside it gets one.",
        "Pass use_reentrant=False to the checkpoint.",
    )
    NO_GRAD = "This line uses {them} only with gradients off.", ""
    DEAD_END = (
        "This line uses {them}, but no gradient comes back from the loss to its result.",
        "Check that the result is used, and is not detached or overwritten.",
    )
    UNUSED = (
        "This line made {them}, and no op was seen to use {them}.",
        "Call the layer in the forward pass, or remove it.",
    )
    UNUSED_AND_OLDER = "No op was seen to use {them}.", ""


class _Cause(NamedTuple):
    reason: _Reason
    stack: RawStack


class HeldWithoutGradient(TrainingCheck):
    """Names the line that keeps gradients from a parameter which was handed to an optimizer."""

    kind = "no-gradient"

    def start(self) -> None:
        self._uses: WeakIdentityMap[_Cause] = WeakIdentityMap()
        self._latest_checkpoint: tuple[RawStack, int] = [], -1
        """The latest checkpoint whose inputs needed no gradient, and the passes before it."""
        self._checkpoints: WeakIdentityMap[RawStack] = WeakIdentityMap()
        """By optimizer, a checkpoint in its loop whose inputs needed no gradient."""
        self._picked_out: WeakIdentityMap[bool] = WeakIdentityMap()
        """The frozen parameters that an optimizer was given without the rest of their model."""

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return self.history.is_early and any(self._unreached(inputs))

    def op_ran(self, event: events.OpRan) -> None:
        is_off = event.no_grad_at is not None
        if "checkpoint" in event.op.roles and not event.nodes and not is_off:
            self._latest_checkpoint = event.stack, self.history.passes
        # Outside a layer, any op but a product is more likely to log a parameter than to use it.
        elif self.history.is_early and (event.layer or "product" in event.op.roles):
            for parameter in self._unreached(event.tensors):
                if not (is_off and parameter in self._uses):
                    reason = _Reason.NO_GRAD if is_off else _Reason.DEAD_END
                    self._uses[parameter] = _Cause(reason, event.stack)

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        optimizer = self.history.stepping
        if optimizer is None or optimizer.steps != ENOUGH_STEPS:
            return
        if self._latest_checkpoint[1] >= self.history.loop_start:
            self._checkpoints[optimizer] = self._latest_checkpoint[0]
        frozen = {it for it in optimizer.parameters if optimizer.came_before(it.frozen)}
        for model in self.reader.models() if frozen else ():
            members = [*map(self.history.get, self.reader.tensors_of(model))]
            if any(it is None or it.optimizer is None for it in members):
                for parameter in frozen.intersection(members):
                    self._picked_out[parameter] = True

    def verdicts(self) -> Iterator[Verdict]:
        for optimizer in self.history.optimizers:
            if optimizer.steps >= ENOUGH_STEPS:
                yield from self._warnings(optimizer)

    def _warnings(self, optimizer: OptimizerHistory) -> Iterator[Verdict]:
        # One that changes all the same is a moving average, or is updated by hand.
        idle = [it for it in optimizer.parameters if not it.has_had_gradient and it.stands_still]
        idle = self.without_rarely_used(idle)
        is_all_frozen = not any(it.is_trainable or it.passes for it in optimizer.parameters)
        causes = {it: self._cause(it, optimizer, is_all_frozen) for it in idle}
        lines = {it: (cause.reason, line_of(cause.stack)) for it, cause in causes.items() if cause}
        for parameters in grouped(idle, lines.get).values():
            reason, stack = causes[parameters[0]] or (_Reason.UNUSED, [])
            them = "it" if len(parameters) == 1 else "them"
            why, hint = (text.format(them=them) for text in reason.value)
            yield self.warning(
                f"No gradient reached {self.named(parameters)} in {optimizer.steps:,} steps of the "
                f"{optimizer.name} at {place(optimizer.stack)}, which holds {them}. {why}",
                stack,
                hint,
                parameters,
            )

    def _cause(
        self, parameter: ParameterHistory, optimizer: OptimizerHistory, is_all_frozen: bool
    ) -> _Cause | None:
        if not parameter.is_trainable:
            # An optimizer that is given a whole model is given its frozen backbone too.
            if parameter.frozen and (is_all_frozen or parameter in self._picked_out):
                return _Cause(_Reason.FROZEN, parameter.frozen.stack)
            return _Cause(_Reason.FROZEN_EARLIER, optimizer.line) if is_all_frozen else None
        if use := self._uses.get(parameter):
            return use
        if checkpoint := self._checkpoints.get(optimizer):
            return _Cause(_Reason.CHECKPOINT, checkpoint)
        if parameter.made:
            return _Cause(_Reason.UNUSED, parameter.made.stack)
        return _Cause(_Reason.UNUSED_AND_OLDER, optimizer.line)

    def _unreached(self, tensors: Sequence[Tensor]) -> Iterator[ParameterHistory]:
        known = filter(None, map(self.history.get, tensors))
        return (it for it in known if not it.passes and it.is_trainable)
