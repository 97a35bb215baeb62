"""A graph lowered for one kind of call: what it computes, and what it must keep for backward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from sot_notebook.engine.core.nodes import OpNode
from sot_notebook.engine.core.state import LayerChain, state
from sot_notebook.engine.core.tensor import GradNode, Storage, Tensor
from sot_notebook.engine.functions.random import get_rng_state
from sot_notebook.engine.ops.table import Array
from sot_notebook.engine.plans.grouping import Group, schedule
from sot_notebook.engine.plans.program import Program
from sot_notebook.engine.plans.rewrites import Rewriter
from sot_notebook.engine.plans.steps import Step, Unplannable, Value, needed
from sot_notebook.engine.plans.tracing import CHANGES_IN_PLACE, Traced, Tracer, stand_in
from sot_notebook.support.frames import RawStack

_PLAIN = bool, int, float, str, type(None)


@dataclass(frozen=True, slots=True)
class Layers:
    """A chain of running layers, stored relative to the chain at the start of a call.

    It keeps no layer of the user's alive: one that is an argument goes by its position.
    """

    left: int
    entered: tuple[Any, ...]

    @classmethod
    def of(cls, chain: LayerChain, start: LayerChain, arguments: Sequence[Any]) -> "Layers":
        outer, positions = [start], {id(each): at for at, each in enumerate(arguments)}
        while outer[-1] is not None:
            outer.append(outer[-1][1])
        depths, entered = {id(each): depth for depth, each in enumerate(outer)}, []
        while chain is not None and id(chain) not in depths:
            layer, chain = chain
            entered.append(positions.get(id(layer), layer))
        return cls(depths[id(chain)], tuple(reversed(entered)))

    def chain(self, start: LayerChain, arguments: Sequence[Any]) -> LayerChain:
        for _ in range(self.left):
            start = start and start[1]
        for layer in self.entered:
            start = arguments[layer] if type(layer) is int else layer, start
        return start


class NodeNote(NamedTuple):
    """Where in the user's code an op's GradNode belongs."""

    stack: RawStack
    """As far out as the graph."""
    layers: Layers


class SourceOp(NamedTuple):
    """An op of the graph, with all that is needed to give it its GradNode later."""

    step: Step
    attached: tuple[bool, ...]
    note: NodeNote | None


class Output(NamedTuple):
    """A tensor that the graph makes and returns."""

    value: Value
    node: int | None
    """The position among the sources of the op whose GradNode it has."""
    owner: Value
    """The first tensor that is on its memory."""


class Forward:
    """The generated code for a graph's forward pass, from one traced call. It holds no tensor."""

    def __init__(
        self, graph: Callable[..., Any], arguments: Sequence[Any], smallest: float
    ) -> None:
        """Trace `graph` on stand-ins for `arguments`, and lower it.

        Ops on at least `smallest` elements are fused. The trace leaves no effect behind.
        """
        tracer, stand_ins = Tracer(), list(arguments)
        firsts = {id(x): at for at, x in reversed(list(enumerate(arguments)))}
        self.positions = sorted(at for at in firsts.values() if isinstance(arguments[at], Tensor))
        """Where the distinct tensors are among the arguments."""
        for at in self.positions:
            stand_ins[at] = stand_in(arguments[at]._array, arguments[at]._edge is not None)
        stand_ins = [stand_ins[firsts[id(x)]] for x in arguments]
        self.inputs = [tracer.add(stand_ins[at]) for at in self.positions]
        (first_key,), start = get_rng_state(), state.layers
        returned, layers = _trace(graph, stand_ins, tracer)

        self.smallest, self.draws = smallest, tracer.draws
        self.layers = Layers.of(layers, start, arguments)
        """The layers that are running when it returns."""
        self.sources = [_source(each, graph.__code__, start, arguments) for each in tracer.traced]
        self.work = sum(step.result.size * step.op.passes for step in tracer.steps)
        self._note_outputs(returned, tracer)
        self.writes = [w._replace(stack=_inside(graph.__code__, w.stack)) for w in tracer.writes]
        self.results = [x.value for x in self.outputs] + [write.source for write in self.writes]
        """What the program gives, before what it keeps."""
        self.rewriter = Rewriter(smallest)
        self.steps = self.rewriter.rewrite(tracer.steps)
        self._lower(_saved(tracer))

        keys = [(first_key[0], first_key[1] + draw) for draw in range(self.draws)]
        arrays: list[Array] = [arguments[at]._array for at in self.positions]
        tracer.confirm(self.results, self.program.run(keys, *arrays)[: len(self.results)])

    def _note_outputs(self, returned: Sequence[Any], tracer: Tracer) -> None:
        self.outputs: list[Output] = []
        self.constants: list[Any] = []
        tensors = [tracer.tensors[value] for value in self.inputs]
        nodes: dict[GradNode | None, int] = {each.node: at for at, each in enumerate(tracer.traced)}
        for item in returned:
            if isinstance(item, Tensor) and not any(item is known for known in tensors):
                tracer.avoid_written([item])
                tensors.append(item)
                owner = _first_on(item._shared(), tracer)
                node = None if item._edge is None else nodes[item._edge[0]]
                self.outputs.append(Output(tracer.value(item), node, owner))
            elif type(item) in _PLAIN:
                self.constants.append(item)
            elif not isinstance(item, Tensor):
                raise Unplannable(f"it hands a {type(item).__name__} to the code after it")
        positions = {id(each): at for at, each in enumerate([*tensors, *self.constants])}
        self.returned = [positions[id(item)] for item in returned]
        """Positions among the input tensors, the outputs and the constants, one after another."""

    def _lower(self, saved: Sequence[Value]) -> None:
        """Schedule the steps, choose what to keep for backward, and write the program.

        A saved value that would only exist inside a kernel is computed again when it is needed, so
        what is kept is the arrays that it is computed from.
        """
        results = list(self.results)
        # An op whose result is unused still runs, since it may raise.
        read = {x for step in self.steps for x in step.inputs}
        results += (step.result for step in self.steps if step.result not in read)
        units = list(schedule(self.steps, self.smallest))
        stored = {*self.inputs, *results, *(x for unit in units for x in unit.inputs)}
        stored.update(unit.result for unit in units if not isinstance(unit, Group))
        again = needed(self.steps, saved, stored)
        wanted = dict.fromkeys([*saved, *(x for step in again for x in step.inputs)])
        self.kept = [x for x in wanted if x in stored and x not in self.inputs]
        given = [*self.results, *self.kept]
        given += [x for x in results if x not in given]
        self.program = Program("forward", units, self.inputs, given)


def _trace(
    graph: Callable[..., Any], arguments: Sequence[Any], tracer: Tracer
) -> tuple[Sequence[Any], LayerChain]:
    """What the graph returns, and the layers that are running by then."""
    before = state.grad_enabled, state.grad_switch, state.amp, state.layers, state.undo
    undo: list[Callable[[], None]] = []
    state.undo = undo
    try:
        returned = tracer.watch(graph, *arguments)
        if (state.grad_enabled, state.amp) != (before[0], before[2]):
            raise Unplannable("it ends inside a no_grad or auto_cast block, or leaves one")
        if len(undo) != tracer.draws + len(tracer.writes):
            flags = "it sets a tensor's stop_gradient or grad"
            raise Unplannable(CHANGES_IN_PLACE if tracer.writes else flags)
        return returned, state.layers
    finally:
        for restore in reversed(undo):
            restore()
        state.grad_enabled, state.grad_switch, state.amp, state.layers, state.undo = before


def _source(
    traced: Traced, graph: CodeType, start: LayerChain, arguments: Sequence[Any]
) -> SourceOp:
    node, note = traced.node, None
    if node is not None:
        note = NodeNote(_inside(graph, node.stack), Layers.of(node.layers, start, arguments))
    return SourceOp(traced.step, traced.attached, note)


def _inside(graph: CodeType, stack: RawStack) -> RawStack:
    """The part of a stack that is the same at every call."""
    return stack[: [code is graph for code, _ in stack].index(True) + 1]


def _saved(tracer: Tracer) -> list[Value]:
    """The values that the ops' derivatives read."""
    nodes = (each.node for each in tracer.traced if isinstance(each.node, OpNode))
    tensors = [tensor for node in nodes for tensor in node.saved().values()]
    tracer.avoid_written(tensors)
    return [tracer.value(tensor) for tensor in tensors]


def _first_on(storage: Storage, tracer: Tracer) -> Value:
    return next(value for value, tensor in tracer.tensors.items() if tensor._storage is storage)
