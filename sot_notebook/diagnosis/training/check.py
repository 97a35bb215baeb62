"""The base of the checks that warn of faults which raise nothing and make no NaN."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from sot_notebook.diagnosis.check import Check, CheckFactory, Verdict
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.diagnosis.training.history import TrainingHistory
from sot_notebook.diagnosis.training.records import ParameterHistory
from sot_notebook.support.frames import RawStack
from sot_notebook.support.words import listed
from sot_notebook.trace.backward import WarningKind
from sot_notebook.trace.stacks import resolve

_Key = TypeVar("_Key")
_MOST_NAMED = 3


class HistoryReader(Check):
    """A listener that is also given the run's `TrainingHistory`, which hears each event first."""

    def __init__(
        self, reader: TensorReader, names: ParameterNames, history: TrainingHistory
    ) -> None:
        super().__init__(reader, names)
        self.history = history
        self.start()

    def start(self) -> None:
        """Set up its own state."""

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return False


class TrainingCheck(HistoryReader):
    """Gives the warnings of one `kind`."""

    kind: ClassVar[WarningKind]
    is_about_whole_run = True

    def warning(
        self,
        message: str,
        stack: RawStack,
        hint: str = "",
        parameters: Sequence[ParameterHistory] = (),
        **details: Any,
    ) -> Verdict:
        """A later warning about no other `parameters` than these is a symptom, and is left out."""
        nodes = [parameter.node for parameter in parameters]
        verdict = Verdict(
            self.kind,
            message,
            resolve(stack),
            hint=hint,
            reached=tuple(map(self.names.of, nodes)),
            reached_summary=self.names.summary(nodes),
            about=frozenset(nodes),
            explains=frozenset(nodes),
        )
        return replace(verdict, **details)

    def named(self, parameters: Sequence[ParameterHistory]) -> str:
        """The parameters in a few words, for use inside a sentence."""
        names = [self.names.of(parameter.node) for parameter in parameters]
        more = len(names) - _MOST_NAMED
        return listed(
            [*names[: _MOST_NAMED - 1], f"{more + 1:,} more parameters"] if more > 0 else names
        )

    def without_rarely_used(self, idle: Sequence[ParameterHistory]) -> list[ParameterHistory]:
        """Leave out experts and task heads whose turn has not come, going by their siblings."""
        held = (it for owner in {it.optimizer for it in idle} if owner for it in owner.parameters)
        learning = [it for it in held if it.passes > it.zero_passes]
        take_turns = any(
            (it.optimizer and it.steps_reached < it.optimizer.steps / 2 + 1 < it.optimizer.steps)
            or it.zero_passes > it.passes / 2
            for it in learning
        )  # fmt: skip
        if not (take_turns or any(it.is_routed for it in learning)):
            return [*idle]
        used = {place for it in learning for place in self._places(it, take_turns)}
        return [it for it in idle if used.isdisjoint(self._places(it, take_turns))]

    def _places(self, parameter: ParameterHistory, by_any_step: bool) -> set[object]:
        """Its name with one index, or any one step, left open. Siblings have one in common."""
        steps = re.split(r"(?=[.\[])", self.names.of(parameter.node))
        open_steps = (n for n, step in enumerate(steps[:-1]) if by_any_step or step[:1] == "[")
        return {(*steps[:n], None, *steps[n + 1 :]) for n in open_steps}


def sharing_history(
    readers: Iterable[type[HistoryReader]], detailed_passes: int
) -> list[CheckFactory]:
    """The factories of one history, and of the listeners that read it."""
    made: dict[ParameterNames, TrainingHistory] = {}

    def history(reader: TensorReader, names: ParameterNames) -> TrainingHistory:
        if names not in made:
            made[names] = TrainingHistory(reader, names, detailed_passes)
        return made[names]

    def factory(kind: type[HistoryReader]) -> CheckFactory:
        return lambda reader, names: kind(reader, names, history(reader, names))

    return [history, *map(factory, readers)]


def grouped(
    parameters: Iterable[ParameterHistory], cause: Callable[[ParameterHistory], _Key | None]
) -> dict[_Key, list[ParameterHistory]]:
    """The parameters that have a cause, by that cause."""
    groups: dict[_Key, list[ParameterHistory]] = {}
    for parameter in parameters:
        if (key := cause(parameter)) is not None:
            groups.setdefault(key, []).append(parameter)
    return groups
