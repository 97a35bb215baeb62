"""Chooses between a graph's ops and a plan at each call, and lowers a plan once it is hot."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot_notebook.engine.core.devices import Place, as_place
from sot_notebook.engine.core.events import installed
from sot_notebook.engine.core.state import flags_in_force, state
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.creation import get_default_dtype
from sot_notebook.engine.kernels.compiling import SMALLEST_FUSED, Meter
from sot_notebook.engine.nn.layer import Layer
from sot_notebook.engine.ops.dtypes import DType
from sot_notebook.engine.plans.forward import Forward
from sot_notebook.engine.plans.plan import Journal, Plan, try_lowering
from sot_notebook.engine.plans.steps import OpRaised, Unplannable

HOT_CALLS = 8
"""Lowering a graph costs about as much as this many calls."""

_MOST_PLANS = 8
_MOST_KINDS = 256
_MOST_EXPANSIONS, _PAUSED_CALLS = 4, 256
"""A plan that expands so often in a row only adds work, and is left alone for so many calls."""
_BY_VALUE = frozenset((bool, int, str, type(None), DType, Place))


@dataclass(slots=True)
class _Kind:
    """The calls that one plan can serve: the same modes, layouts and numbers."""

    calls: int = 0
    plan: Plan | None = None
    refusal: str = ""
    paused_until: int = 0
    meter: Meter | None = field(default_factory=Meter)
    """None once there is nothing more to compile."""


class Planner:
    """Stands in for a graph's function. Whichever way a call goes, it gives the same bits."""

    def __init__(self, graph: Callable[..., Any], journal: Journal) -> None:
        self._journal = journal
        self._graph = graph
        self._kinds: dict[Hashable, _Kind] = {}

    def __call__(self, *arguments: Any) -> Any:
        try:
            plan = self._plan_for(arguments)
        except Unplannable as refusal:
            self._journal.calls["forward", str(refusal)] += 1
        else:
            self._journal.calls["forward", ""] += 1
            return plan.run(arguments)
        return self._graph(*arguments)

    def _plan_for(self, arguments: Sequence[Any]) -> Plan:
        if installed or flags_in_force["check_cuda_error"]:
            raise Unplannable("an observer was watching")
        key = _guards(arguments)
        kind = self._kinds.get(key) or self._add_kind(key)
        kind.calls += 1
        if kind.refusal:
            raise Unplannable(kind.refusal)
        if kind.plan is None:
            if kind.calls < HOT_CALLS:
                raise Unplannable("it was not hot yet for these shapes and numbers")
            if sum(each.plan is not None for each in list(self._kinds.values())) >= _MOST_PLANS:
                raise Unplannable("it has too many plans already")
            kind.plan = self._lower(kind, arguments, math.inf)
        if kind.plan.expansions >= _MOST_EXPANSIONS:
            kind.plan.expansions, kind.paused_until = 0, kind.calls + _PAUSED_CALLS
        if kind.calls < kind.paused_until:
            raise Unplannable("its backward passes kept needing each op")
        kind.plan.check(arguments)
        if kind.meter and kind.meter.is_hot_after(kind.plan.forward.work):
            kind.meter = None
            kind.plan = self._lower(kind, arguments, SMALLEST_FUSED)
        return kind.plan

    def _add_kind(self, key: Hashable) -> _Kind:
        if len(self._kinds) >= _MOST_KINDS:
            self._kinds = {key: kind for key, kind in list(self._kinds.items()) if kind.plan}
        return self._kinds.setdefault(key, _Kind())

    def _lower(self, kind: _Kind, arguments: Sequence[Any], smallest: float) -> Plan:
        forward = try_lowering(lambda: Forward(self._graph, arguments, smallest))
        if isinstance(forward, Unplannable):
            if isinstance(forward, OpRaised):
                kind.calls = 0
            else:
                kind.refusal = str(forward)
            raise forward
        return Plan(forward, self._journal)


def _guards(arguments: Sequence[Any]) -> Hashable:
    """Everything about a call that decides which primitives the graph runs, and on what layouts."""
    key: list[object] = [
        state.grad_enabled,
        state.amp,
        get_default_dtype(),
        as_place(None).device,
    ]
    for each in arguments:
        if isinstance(each, Tensor):
            array = each._array
            key += type(array), array.shape, array.strides, each._dtype, each._edge is None
        elif type(each) in _BY_VALUE:
            key += type(each), each
        elif type(each) is float:
            key += float, each.hex()
        elif not issubclass(type(each), Layer):
            raise Unplannable(f"it is given a {type(each).__name__}")
    if len(set(map(id, arguments))) < len(arguments):
        last = {id(each): position for position, each in enumerate(arguments)}
        key += [last[id(each)] for each in arguments]
    return tuple(key)
