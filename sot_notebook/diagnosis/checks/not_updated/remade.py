"""The `not-updated` warning for a layer that is made anew in each step, as inside `forward`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, line_of
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.training.check import TrainingCheck, grouped
from sot_notebook.diagnosis.training.records import ENOUGH_STEPS, ParameterHistory
from sot_notebook.support.frames import RawStack, stack_key
from sot_notebook.support.weak import WeakIdentityMap


@dataclass(slots=True)
class _Streak:
    """Passes in a row that each reached new parameters from one call."""

    stack: RawStack
    latest: Sequence[ParameterHistory]
    passes: int = 1


class ParametersRemade(TrainingCheck):
    """Warns if, beside parameters that learn, others get one gradient each and are replaced.

    A head that is made for each task and then adapted gets several passes, or an optimizer.
    """

    kind = "not-updated"

    def start(self) -> None:
        self._any_made = False
        self._new: WeakIdentityMap[ParameterHistory] = WeakIdentityMap()
        """By node, since on Paddle a parameter's object may be gone before its pass."""
        self._streaks: dict[object, _Streak] = {}
        self._found: dict[object, _Streak] = {}

    def parameter_made(self, event: events.ParameterMade) -> None:
        self._any_made = True

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return self._any_made and any(map(_is_fresh, filter(None, map(self.history.get, inputs))))

    def op_ran(self, event: events.OpRan) -> None:
        for tensor in event.tensors if self._any_made and event.nodes else ():
            parameter = self.history.get(tensor)
            if parameter and _is_fresh(parameter) and (node := self.reader.node(tensor)):
                self._new[node] = parameter

    def pass_measured(self, event: events.PassMeasured) -> None:
        if not (self._any_made or self._streaks):
            return
        earlier, self._streaks, self._any_made = self._streaks, {}, False
        new, self._new = self._new, WeakIdentityMap()
        if not any(it.optimizer for it in self.history.reached):
            return
        reached = filter(_is_fresh, filter(None, map(new.get, event.gradient_norms)))
        for key, parameters in grouped(reached, lambda it: stack_key(_made_at(it))).items():
            streak = earlier.get(key)
            if streak and all(map(_is_fresh, streak.latest)):
                streak.latest, streak.passes = parameters, streak.passes + 1
            else:
                streak = _Streak(_made_at(parameters[0]), parameters)
            self._streaks[key] = streak
            if streak.passes == ENOUGH_STEPS:
                self._found[line_of(streak.stack)] = streak

    def verdicts(self) -> Iterator[Verdict]:
        for streak in self._found.values():
            yield self.warning(
                f"This line made new parameters for each of {streak.passes:,} passes in a row. "
                "Each got one gradient and was then replaced, so they never learn.",
                streak.stack,
                "Make the layer once, in __init__, and only call it in the step. If it is meant to "
                "be new each time, freeze it.",
            )


def _is_fresh(parameter: ParameterHistory) -> bool:
    """Whether it was made in the run, is in no optimizer, and has had at most one gradient."""
    return parameter.made is not None and parameter.optimizer is None and parameter.passes <= 1


def _made_at(parameter: ParameterHistory) -> RawStack:
    return parameter.made.stack if parameter.made else []
