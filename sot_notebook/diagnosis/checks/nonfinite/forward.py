"""Follows non-finite elements through the forward pass, from tensor to tensor."""

import math
from collections.abc import Sequence

import numpy as np

from sot_notebook.diagnosis.events import Array, BatchLoaded, GraphNode, OpRan, Tensor
from sot_notebook.diagnosis.ops import NO_OP, OpKind
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack, Site, stack_key
from sot_notebook.support.weak import WeakIdentityMap

from . import hints
from .blame import blame_forward, blame_input
from .origins import Computation, Mask, Operand, Origin, Taints, Tally
from .samples import BatchRows
from .taints import add_taint, earliest, nonfinite, unexplained, union


class ForwardTracer:
    """Keeps, for each live tensor that is not finite, where its elements came from."""

    def __init__(self, reader: TensorReader) -> None:
        self.reader = reader
        self.taints: WeakIdentityMap[Taints] = WeakIdentityMap()
        self.rows = BatchRows(reader)
        self.repeats: dict[object, Tally] = {}
        """By stack, for the forward pass that is running."""
        self.epsilons: dict[Site | None, float] = {}
        """By the line that calls it, what an optimizer's step adds to its divisor."""
        self._seen_by_node: WeakIdentityMap[list[Taints]] = WeakIdentityMap()
        """The taints of each node's forward inputs, then those of its outputs."""

    def created(self, tensor: Tensor, stack: RawStack) -> None:
        if tensor not in self.taints and (values := self._if_nonfinite(tensor)) is not None:
            step, bad = self.computation(NO_OP, stack, None, tensor, values), nonfinite(values)
            origin = blame_input(step, "data", bad)
            self.taints[tensor] = {origin: bad}
            self.rows.place(origin, bad, tensor, tensor)

    def loaded(self, event: BatchLoaded) -> None:
        """What is not finite in a batch may have been made before its samples were gathered."""
        self.rows.loaded(event)
        for tensor in filter(self.rows.batches.__contains__, event.tensors):
            for origin, mask in (self.taints.get(tensor) or {}).items():
                self.rows.place(origin, mask, tensor, tensor)

    def inherit(self, target: Tensor, sources: Sequence[Tensor]) -> None:
        """Give `target` the taints of `sources` alone. They are checked when it is next used."""
        taints: Taints = {}
        for source in filter(None, map(self.taints.get, sources)):
            taints |= source
        self.taints.discard(target)
        if taints:
            self.taints[target] = earliest(taints)

    def op_ran(self, event: OpRan) -> None:
        if self.rows.batches:
            self.rows.op_ran(event)
        seen = [*filter(None, map(self.taints.get, event.inputs.values()))] if self.taints else []
        for output in event.outputs:
            if (values := self._if_nonfinite(output)) is not None:
                seen.append(self._blame(event, output, values))
                self.taints[output] = seen[-1]
            else:
                self.taints.discard(output)
                if event.nodes and event.op.roles & {"elementwise", "choice"} == {"elementwise"}:
                    for origin in (origin for taints in seen for origin in taints):
                        origin.swallowed |= math.isnan(origin.elements.value)
        for node in event.nodes if seen else ():
            self._seen_by_node[node] = seen

    def explain(self, tensor: Tensor, stack: RawStack) -> Taints:
        """Where the tensor's non-finite elements came from. `stack` is where it is being used."""
        if self._if_nonfinite(tensor) is None:
            return {}
        return self._operand("", tensor, NO_OP, stack, self.reader.node(tensor)).taints

    def operands_of(self, node: GraphNode) -> list[Operand]:
        """What a node's derivative reads, with the taints that the forward op saw on it."""
        seen = self._seen_by_node.get(node) or ()
        operands = self.reader.operands(node).items()
        return [self._operand(*item, node.op, node.stack, node, seen) for item in operands]

    def computation(
        self, op: OpKind, stack: RawStack, node: GraphNode | None, result: Tensor, values: Array
    ) -> Computation:
        """A forward computation that gave `result`, a tensor or a number, with these `values`."""
        dtype = "" if isinstance(result, float) else self.reader.layout(result)[1]
        inside = [function.name for function in self.reader.ops.enclosing(stack)]
        return Computation("forward", op, stack, node, values, dtype, inside=inside)

    def _if_nonfinite(self, tensor: Tensor) -> Array | None:
        """The tensor's values if any is not finite. A healthy tensor is not copied."""
        if math.isfinite(self.reader.norm(tensor)):
            return None
        values = self.reader.array(tensor)
        return None if np.isfinite(values).all() else values

    def _blame(self, event: OpRan, output: Tensor, values: Array) -> Taints:
        node, operands = next(iter(event.nodes), None), []
        replay = event.replay if len(event.outputs) == 1 else None
        for name, value in event.inputs.items():
            if value is output:
                # Written in place, so the old values are gone; their taints are not.
                taints, replay = self.taints.get(output) or {}, None
                operands.append(Operand(name, _as_before(values, taints), taints, known=False))
            else:
                operands.append(self._operand(name, value, event.op, event.stack, node))
        step = self.computation(event.op, event.stack, node, output, values)
        taints = blame_forward(step._replace(operands=operands, replay=replay))
        is_elementwise = "elementwise" in event.op.roles
        alike = (it for it in event.tensors if self.reader.layout(it)[0] == values.shape)
        for origin, mask in taints.items():
            if origin.stack is not event.stack or origin.kind not in ("made", "unmasked"):
                continue
            self.rows.place(origin, mask, output, next(alike, None) if is_elementwise else None)
            # Without gradients there is no pass to end the count.
            if origin.kind == "made" and event.nodes:
                origin.tally = self.repeats.setdefault(stack_key(event.stack), origin.tally)
                origin.tally.count += 1
        return taints

    def _operand(
        self,
        name: str,
        value: Tensor | float,
        op: OpKind,
        stack: RawStack,
        node: GraphNode | None,
        seen: Sequence[Taints] = (),
    ) -> Operand:
        is_number = isinstance(value, int | float)
        values = np.asarray(value) if is_number else self.reader.array(value)
        taints: Taints = {}
        if values.dtype.kind != "f" or np.isfinite(values).all():
            return Operand(name, values, taints)
        bad = nonfinite(values)
        # A framework may hand back a saved tensor as a new object, known only by its pattern.
        matches = (t for t in (seen[::-1] if name == "out" else seen) if _fits(t, bad))
        for origin, mask in (self.taints.get(value) or next(matches, {})).items():
            if mask.shape == bad.shape:
                add_taint(taints, origin, mask & bad)
        if (rest := unexplained(values, taints)).any():
            step = self.computation(op, stack, node, value, values)
            taints[self._unobserved_origin(value, step, rest)] = rest
            if not is_number:
                self.taints[value] = taints
        return Operand(name, values, taints)

    def _unobserved_origin(self, value: Tensor | float, step: Computation, mask: Mask) -> Origin:
        if isinstance(value, float):
            return blame_input(step, "data", mask)
        write, holder = self.reader.last_write(value), self.reader.node(value)
        if write is None and (batch := self.rows.batches.get(value)):
            step = step._replace(op=NO_OP, stack=batch.stack, node=None)
            origin = blame_input(step, "data", mask)
        else:
            origin = blame_input(step, "earlier" if write is None else "written", mask)
        if holder is None:
            self.rows.place(origin, mask, value, value, is_data=True)
        if holder is not None and holder.parameter is not None:
            origin.parameter, origin.deliberate = holder, False
        if write is not None:
            origin.stack, origin.node = write, None
            if (epsilon := self.epsilons.get(self.reader.ops.caller(write))) is not None:
                origin.hint = hints.for_step(epsilon, step.dtype)
        return origin


def _fits(taints: Taints, bad: Mask) -> bool:
    same_shape = all(mask.shape == bad.shape for mask in taints.values())
    return same_shape and np.array_equal(union(taints.values(), bad.shape), bad)


def _as_before(values: Array, taints: Taints) -> Array:
    """A stand-in for the values that an in-place op overwrote, non-finite where they were."""
    before = np.ones_like(values)
    for origin, mask in taints.items():
        if mask.shape == values.shape:
            before[mask] = origin.elements.value
    return before
