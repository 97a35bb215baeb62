"""Runs a lowered graph on tensors, and lowers its backward pass when that first comes."""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from sot_notebook.engine.core.state import state
from sot_notebook.engine.core.tensor import Storage, Tensor, wrap
from sot_notebook.engine.core.writes import overwrite
from sot_notebook.engine.functions.random import next_key
from sot_notebook.engine.ops.table import Array
from sot_notebook.engine.plans.backward import BackwardPlan
from sot_notebook.engine.plans.forward import Forward
from sot_notebook.engine.plans.program import Program, Source
from sot_notebook.engine.plans.regions import Region, Run
from sot_notebook.engine.plans.steps import OpRaised, Unplannable, Value
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.frames import capture

_Lowered = TypeVar("_Lowered")
_MOST_BACKWARD_PLANS = 8


@dataclass(slots=True)
class Journal:
    """How a graph has run, for the Graph view."""

    calls: Counter[tuple[Literal["forward", "backward"], str]] = field(default_factory=Counter)
    """By phase, and by the reason for running op by op, which is empty for a plan."""
    sources: dict[Source, None] = field(default_factory=dict)

    def add_sources(self, program: Program) -> None:
        self.sources.update(dict.fromkeys([program.source, *program.kernels]))


def try_lowering(lower: Callable[[], _Lowered]) -> _Lowered | Unplannable:
    """Call `lower`, and return its result or else the reason for going on op by op."""
    with FaultGuard(_warn):
        try:
            return lower()
        except Unplannable as refusal:
            return refusal.with_traceback(None)
    return Unplannable("lowering it failed, which is a bug in sot_notebook")


def _warn(fault: str) -> None:
    message = f"A graph could not be lowered to a plan, so its ops run one by one: {fault}"
    warnings.warn(message, RuntimeWarning, stacklevel=1)


class Plan:
    """A lowered graph that can be run on tensors, with the backward plans made for it so far."""

    def __init__(self, forward: Forward, journal: Journal) -> None:
        self.forward = forward
        self.expansions = 0
        """How many runs have had to expand since a backward plan last ran."""
        self._journal = journal
        self._backward: dict[Hashable, BackwardPlan | str] = {}
        self._needs_region = any(output.node is not None for output in forward.outputs)
        self._positions = {value: at for at, value in enumerate(forward.inputs)}
        self._written = [self._positions[write.target] for write in forward.writes]
        journal.add_sources(forward.program)

    def check(self, arguments: Sequence[Any]) -> None:
        """Refuse a call in which a tensor that the plan writes to is another input as well."""
        if self._written:
            inputs = [arguments[position] for position in self.forward.positions]
            storages = Counter(x._shared() for x in inputs)
            if any(storages[inputs[at]._storage] > 1 for at in self._written):
                raise Unplannable("it changes a tensor that shares memory with another input")

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """Return what the graph would, from the same arguments."""
        forward = self.forward
        given = [arguments[position] for position in forward.positions]
        inputs = list(given)
        for at in self._written:
            inputs[at] = given[at]._duplicate()  # The backward pass may need the old values.
        arrays = [x._array for x in inputs]
        keys = [next_key() for _ in range(forward.draws)]
        results = forward.program.run(keys, *arrays)
        outputs, storages = self._wrap(results, inputs)
        stack = capture(sys._getframe(1)) if self._needs_region or self._written else []
        if self._needs_region:
            arrays += results[len(forward.results) :][: len(forward.kept)]
            region = Region(self, Run(inputs, arrays, keys, storages), arguments, stack)
            for (_, node, _), output in zip(forward.outputs, outputs, strict=True):
                if node is not None:
                    output._edge = region.edge(node, output)
        for number, (at, write) in enumerate(zip(self._written, forward.writes, strict=True)):
            overwrite(given[at], wrap(results[len(outputs) + number]))
            given[at]._storage.written_by = write.stack + stack
        state.layers = forward.layers.chain(state.layers, arguments)
        everything = given + outputs + forward.constants
        return [everything[position] for position in forward.returned]

    def _wrap(
        self, arrays: Sequence[Array], inputs: Sequence[Tensor]
    ) -> tuple[list[Tensor], dict[Value, Storage]]:
        """The outputs, sharing storage as the ops' results would, and the storages that are new."""
        outputs, storages = [], dict[Value, Storage]()
        for (_, _, owner), array in zip(self.forward.outputs, arrays, strict=False):
            outputs.append(output := wrap(array))
            if owner in self._positions:
                output._storage = inputs[self._positions[owner]]._shared()
            else:
                output._storage = storages.get(owner) or storages.setdefault(owner, Storage())
        return outputs, storages

    def run_backward(
        self, run: Run, gradients: dict[Value, Tensor]
    ) -> tuple[BackwardPlan, list[Array]]:
        arrays = [gradient._array for gradient in gradients.values()]
        key = *gradients, *[(type(array), array.strides) for array in arrays]
        if key not in self._backward:
            if len(self._backward) >= _MOST_BACKWARD_PLANS:
                raise Unplannable("its gradients arrive in too many different ways")
            details = self.forward, run.arrays, run.keys, run.wants_gradient, gradients
            made = try_lowering(lambda: BackwardPlan(*details))
            if isinstance(made, OpRaised):
                raise made
            self._backward[key] = str(made) if isinstance(made, Unplannable) else made
            if isinstance(made, BackwardPlan):
                self._journal.add_sources(made.program)
        plan = self._backward[key]
        if isinstance(plan, str):
            raise Unplannable(plan)
        try:
            results = plan.program.run(run.keys, *run.arrays, *arrays)
        except Exception as error:
            # The op that raised will do so again, and is then reported at its own line.
            raise Unplannable(f"its backward plan raised {type(error).__name__}") from None
        self.expansions = 0
        self._journal.calls["backward", ""] += 1
        return plan, results

    def note_expansion(self, reason: str) -> None:
        self.expansions += 1
        self._journal.calls["backward", reason] += 1
