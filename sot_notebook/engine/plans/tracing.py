"""Writes down the primitives that some code runs, by observing one real run of it on stand-ins."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sot_notebook.engine.core.devices import backend
from sot_notebook.engine.core.dispatch import route_of
from sot_notebook.engine.core.observers import Observer, observing
from sot_notebook.engine.core.tensor import Gradients, GradNode, Tensor, wrap
from sot_notebook.engine.functions.random import get_rng_state
from sot_notebook.engine.ops.indexing import scatter
from sot_notebook.engine.ops.ordering import nonzero
from sot_notebook.engine.ops.table import Array, Op
from sot_notebook.engine.plans.steps import OpRaised, Step, Unplannable, Value
from sot_notebook.support.frames import RawStack

CHANGES_IN_PLACE = "it changes a tensor in place"


class Sink(GradNode):
    """Takes the place of the node behind an input, so that a traced backward pass ends there."""

    def name(self) -> str:
        return "Sink"


def stand_in(array: Array, wants_gradient: bool = False) -> Tensor:
    """A tensor on the same memory, with an array object of its own by which to know it."""
    tensor = wrap(_another(array))
    if wants_gradient:
        tensor._edge = Sink((), [tensor], []), 0
    return tensor


def _another(array: Array) -> Array:
    return array.view() if type(array) is np.ndarray else copy.copy(array)


@dataclass(frozen=True, slots=True)
class Traced:
    """A step, with its GradNode and which of its inputs were in the autograd graph."""

    step: Step
    attached: tuple[bool, ...]
    """For each input, whether it came with its gradient's edge, or was detached."""
    node: GradNode | None


class Write(NamedTuple):
    """A change to an input that wants no gradient, such as a batch norm's running mean."""

    target: Value
    source: Value
    stack: RawStack


class Tracer(Observer):
    """An observer that records each primitive op as a `Step` between `Value`s."""

    sees_derivatives = True

    def __init__(self) -> None:
        self.traced: list[Traced] = []
        self.tensors: dict[Value, Tensor] = {}
        """The real ones. They are all kept, so that no array's id is used twice."""
        self.received: dict[GradNode, Gradients] = {}
        """For each node that a backward pass has visited."""
        self.writes: list[Write] = []
        self.draws = 0
        self._values: dict[int, Value] = {}
        (self._first_key,) = get_rng_state()

    @property
    def steps(self) -> list[Step]:
        return [each.step for each in self.traced]

    def watch(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, and write down its ops."""
        try:
            with observing(self):
                return function(*arguments)
        except Unplannable:
            raise
        except Exception as error:
            raise OpRaised(f"tracing it raised {type(error).__name__}") from None

    def add(self, tensor: Tensor, value: Value | None = None) -> Value:
        """Make a tensor known, as `value` or as a new one."""
        value = value or Value.of(tensor._array)
        if id(tensor._array) in self._values:
            tensor._array = _another(tensor._array)
        self._values[id(tensor._array)], self.tensors[value] = value, tensor
        return value

    def value(self, tensor: Tensor) -> Value:
        if id(tensor._array) not in self._values:
            raise Unplannable("it uses a tensor that is not one of its inputs")
        return self._values[id(tensor._array)]

    def op(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        output: Tensor,
        node: GradNode | None,
    ) -> None:
        if op.primitive is nonzero:
            raise Unplannable("the shape of one of its tensors depends on the data")
        self.avoid_written(inputs)
        values, draw = tuple(map(self.value, inputs)), None
        seed, count = self._first_key
        if op.family == "random" and get_rng_state() != [(seed, count + self.draws)]:
            draw, self.draws = self.draws, self.draws + 1
        step = Step(op, values, attrs, self.add(output), route_of(op, inputs), draw)
        self.traced.append(Traced(step, tuple(x._edge is not None for x in inputs), node))

    def write(self, target: Tensor, source: Tensor) -> None:
        value = self.value(target)
        is_input = all(each.step.result is not value for each in self.traced)
        if not (is_input and value.is_dense and target._edge is None):
            raise Unplannable(CHANGES_IN_PLACE)
        self.avoid_written([target, source])
        self.writes.append(Write(value, self.value(source), target._shared().written_by))

    def avoid_written(self, tensors: Iterable[Tensor]) -> None:
        """Refuse to plan if any of these tensors has been written to.

        A plan writes at its end, so nothing in it may depend on what a write has stored.
        """
        written = [self.tensors[write.target]._storage for write in self.writes]
        if any(tensor._storage in written for tensor in tensors):
            raise Unplannable(CHANGES_IN_PLACE)

    def read(self, tensor: Tensor) -> None:
        raise Unplannable("one of its functions reads a tensor's elements")

    def node_started(self, node: GradNode, received: Gradients) -> None:
        self.received[node] = received

    def confirm(self, values: Sequence[Value], arrays: Sequence[Array]) -> None:
        """Check that a new plan has given exactly what the traced ops gave."""
        if any(step.op.primitive is scatter and step.route == "gpu" for step in self.steps):
            return  # Atomic adds come in no fixed order, so the ops do not repeat themselves.
        for value, array in zip(values, arrays, strict=True):
            if _bits(array) != _bits(self.tensors[value]._array):
                raise Unplannable("its plan did not give the same bits as its ops")


def _bits(array: Array) -> bytes:
    """An array's bytes, with every NaN made the same, since a NaN's payload means nothing."""
    host = array if type(array) is np.ndarray else backend().download(array)
    bits: bytes = np.where(host != host, np.nan, host).tobytes()
    return bits
