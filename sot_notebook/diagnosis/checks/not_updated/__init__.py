"""The `not-updated` warning: a parameter gets gradients and does not change."""

import math
from collections.abc import Iterator, Sequence

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, place
from sot_notebook.diagnosis.training.check import TrainingCheck, grouped
from sot_notebook.diagnosis.training.records import (
    ENOUGH_STEPS,
    OptimizerHistory,
    ParameterHistory,
)
from sot_notebook.support.weak import WeakIdentityMap

from .left_out import LeftOut, Omission, find_left_out

_FEW_ELEMENTS = 0.05
"""Elements near 0 have finer steps, so a few move even where an update is lost on the rest."""
_SMALL_GRADIENT = 1e-2
"""Below this share of the largest, a gradient is too small to expect an update from."""


class ParametersNotUpdated(TrainingCheck):
    """Tells apart the reasons for which a gradient may never become an update."""

    kind = "not-updated"

    def start(self) -> None:
        self._left_out: dict[ParameterHistory, LeftOut] = {}
        self._searched_at: WeakIdentityMap[tuple[int, int]] = WeakIdentityMap()
        """By optimizer, the loop and the period of it in which the last search was made."""
        self._discarded: dict[OptimizerHistory, set[int]] = {}
        """For an optimizer that has not stepped, some of the passes whose work was cleared."""

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        if (optimizer := self.history.stepping) is None:
            return
        # The models are alive now, and may not be later. Search each time that the steps double.
        period = (optimizer.loop_steps // ENOUGH_STEPS).bit_length()
        if period and self._searched_at.get(optimizer) != (self.history.loop_start, period):
            self._searched_at[optimizer] = self.history.loop_start, period
            self._left_out |= find_left_out(self.history, optimizer)

    def gradients_cleared(self, event: events.GradientsCleared) -> None:
        for optimizer in self.history.optimizers if self.history.is_early else ():
            if not optimizer.steps and len(self._discarded.get(optimizer, ())) < ENOUGH_STEPS:
                cleared = {
                    it.last_pass for it in optimizer.parameters if it.passes and it.cleared_at
                }
                if cleared:
                    self._discarded.setdefault(optimizer, set()).add(max(cleared))

    def verdicts(self) -> Iterator[Verdict]:
        still = (it for it in self._left_out if it.optimizer is None and it.stands_still)
        for parameters in grouped(still, lambda it: self._left_out[it][:2]).values():
            yield self._in_no_optimizer(self._left_out[parameters[0]], parameters)
        for optimizer in self.history.optimizers:
            own = [it for it in optimizer.parameters if it.optimizer is optimizer and it.passes]
            if optimizer.steps >= ENOUGH_STEPS:
                yield from self._cleared(optimizer, own)
                yield from self._at_rate_zero(optimizer, own)
                yield from self._rounded_away(optimizer, own)
            elif not (optimizer.steps or optimizer.was_skipped):
                yield from self._never_stepped(optimizer, own)

    def _in_no_optimizer(self, cause: LeftOut, parameters: Sequence[ParameterHistory]) -> Verdict:
        why, hint = cause.omission.value
        optimizer = cause.optimizer
        holds_others = cause.omission in (Omission.REPLACED, Omission.OTHER_MODEL)
        stale = [it.node for it in optimizer.parameters if not it.has_had_gradient]
        return self.warning(
            f"No optimizer holds {self.named(parameters)}, so the gradients of "
            f"{parameters[0].passes:,} passes changed nothing there. "
            + why.format(optimizer=_called(optimizer)),
            cause.stack,
            hint,
            parameters,
            explains=frozenset([*(it.node for it in parameters), *stale * holds_others]),
        )

    def _cleared(
        self, optimizer: OptimizerHistory, own: list[ParameterHistory]
    ) -> Iterator[Verdict]:
        # Clearing is followed in the first steps, and later only the samples can show a gradient.
        steps = min(optimizer.steps, self.history.early_steps)
        lost = [it for it in own if it.steps_cleared >= steps and not it.movement.had_gradient]
        if lost := [it for it in lost if it.passes > it.zero_passes]:
            where = lost[0].last_cleared_at
            step = f"the step at {place(optimizer.stack)}" if where else "the step on this line"
            yield self.warning(
                f"The gradients of {self.named(lost)} are cleared after the backward pass and "
                f"before {step}, so that step has nothing to apply.",
                where or optimizer.stack,
                "Clear them before the backward pass, or after the step.",
                lost,
                explains=_all_of(optimizer),
            )

    def _at_rate_zero(
        self, optimizer: OptimizerHistory, own: list[ParameterHistory]
    ) -> Iterator[Verdict]:
        # A schedule may end on 0, so a rate that was higher must be 0 for most of the run.
        most = max(2 * ENOUGH_STEPS, optimizer.steps // 2 + 1)
        if never := [it for it in own if it.steps_at_rate_zero == optimizer.steps]:
            if all(it.stands_still for it in never):
                yield self.warning(
                    f"The learning rate of {self.named(never)} was 0 in all {optimizer.steps:,} "
                    f"steps of {optimizer.name}, so nothing there changed.",
                    optimizer.line,
                    "Check the rate, and that a schedule which starts at 0 is stepped. To keep "
                    "these parameters fixed, freeze them.",
                    never,
                    explains=_all_of(optimizer),
                )
        elif fell := [it for it in own if it.steps_at_rate_zero >= most]:
            zeros = fell[0].steps_at_rate_zero
            yield self.warning(
                f"The learning rate of {self.named(fell)} fell from {fell[0].largest_rate:.3g} to "
                f"0 in step {optimizer.steps - zeros + 1:,}, and the last {zeros:,} steps changed "
                "nothing there.",
                optimizer.stack,
                "Check the schedule's length, and whether it is stepped for each batch or epoch.",
                fell,
            )

    def _rounded_away(
        self, optimizer: OptimizerHistory, own: list[ParameterHistory]
    ) -> Iterator[Verdict]:
        typical = {it: it.largest_norm / math.sqrt(math.prod(it.layout[0]) or 1) for it in own}
        floor = _SMALL_GRADIENT * max(typical.values(), default=0.0)
        stuck = [
            it
            for it in own
            if it.movement.pushes >= ENOUGH_STEPS - 1
            and it.movement.moved <= _FEW_ELEMENTS * it.movement.pushed
            and typical[it] >= floor
        ]
        if stuck and not optimizer.is_warming_up:
            dtype, rate = stuck[0].layout[1], stuck[0].largest_rate
            share = sum(it.movement.moved for it in stuck) / sum(it.movement.pushed for it in stuck)
            yield self.warning(
                f"The updates of {self.named(stuck)} round away in {dtype}: at a learning rate of "
                f"{rate:.3g}, a step changed {share:.0%} of the sampled elements with a gradient.",
                optimizer.stack,
                "Keep the parameters in float32, and use autocast for the forward pass."
                if dtype.endswith("16")
                else "The rate is too small for values of this size.",
                stuck,
            )

    def _never_stepped(
        self, optimizer: OptimizerHistory, own: list[ParameterHistory]
    ) -> Iterator[Verdict]:
        discarded = len(self._discarded.get(optimizer, ()))
        if discarded >= ENOUGH_STEPS and own and all(it.stands_still for it in own):
            yield self.warning(
                f"This optimizer never takes a step. The gradients of {self.named(own)} were "
                f"computed in {own[0].passes:,} passes, and cleared again unused.",
                optimizer.line,
                "Call its step() after the backward pass.",
                own,
                explains=_all_of(optimizer),
            )


def _called(optimizer: OptimizerHistory) -> str:
    where = "made" if optimizer.made else "that steps"
    return f"the {optimizer.name} {where} at {place(optimizer.line)}"


def _all_of(optimizer: OptimizerHistory) -> frozenset[events.GraphNode]:
    """While some parameters stand still, those that wait for them have a gradient of zero."""
    return frozenset(it.node for it in optimizer.parameters if it.passes)
