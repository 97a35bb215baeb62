"""Follows values that left the graph from tensor to tensor, until they reach a loss."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse
from weakref import WeakSet

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.events import CutKind, GraphNode, OpRan, Tensor
from sot_notebook.diagnosis.ops import OpKind, Role
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack, stack_key
from sot_notebook.support.graphs import breadth_first
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import resolve, user_line

from . import cuts
from .cuts import Cut, CutValue, Lineage, Use, merge

_MOST_CACHED = 256
_LOSS_ROLES: set[Role] = {"loss", "class loss"}


class CutTracker:
    """Keeps, for each live tensor that was computed from a cut value, the cuts behind it."""

    def __init__(self, reader: TensorReader) -> None:
        self.learned: WeakIdentityMap[bool] = WeakIdentityMap()
        """The nodes of parameters that had a gradient or another update. The check adds them."""
        self.straight_through: set[Cut] = set()
        """The cuts of the form `x + (y - x).detach()`."""
        self._reader = reader
        self._terms: WeakIdentityMap[WeakSet[GraphNode]] = WeakIdentityMap()
        """For a detached sum or difference, the nodes of its terms."""
        self._lineages: WeakIdentityMap[Lineage] = WeakIdentityMap()
        self._negated: WeakIdentityMap[bool] = WeakIdentityMap()
        """The tensors that are a negative multiple of another value, give or take a constant."""
        self._upstream: WeakIdentityMap[frozenset[GraphNode]] = WeakIdentityMap()
        """Cache of the parameters upstream of a node that had no gradient yet."""
        self._by_stack: dict[object, tuple[Cut, RawStack]] = {}
        self._by_line: dict[object, Cut] = {}

    def lineage(self, tensor: Tensor) -> Lineage:
        return self.pending(self._lineages.get(tensor) or {})

    def pending(self, lineage: Lineage) -> Lineage:
        """The cuts behind which some parameter has still not learned."""
        learned = self.learned.__contains__
        return {cut: it for cut, it in lineage.items() if not all(map(learned, it.parameters))}

    def must_track(self, op: OpKind, inputs: Sequence[Tensor]) -> bool:
        """Whether an op that made a node takes a cut value, or may change a value's sign."""
        may_negate = "scaling" in op.roles or op.name == "subtract"
        return may_negate or self._lineages.has_any(inputs) or self._negated.has_any(inputs)

    def is_float(self, tensor: Tensor) -> bool:
        return "float" in self._reader.layout(tensor)[1]

    def attach(self, tensor: Tensor, lineage: Lineage, sign_of: Tensor | None = None) -> None:
        """Add to a tensor's lineage. It is negated if `sign_of`, its source, is."""
        if lineage:
            self._lineages[tensor] = merge(lineage, self.lineage(tensor))
        if sign_of in self._negated:
            self._negated[tensor] = True

    def note_terms(self, tensor: Tensor, detached: Tensor) -> None:
        """If `tensor` is a sum or a difference, remember its terms, which may be added back."""
        node = self._reader.node(tensor) if detached in self._lineages else None
        if node is not None and "additive" in node.op.roles:
            negated = (term for it in node.next if "scaling" in it.op.roles for term in it.next)
            self._terms[detached] = WeakSet([*node.next, *negated])

    def op_ran(self, event: OpRan, of_numbers: Lineage) -> None:
        """Carry lineages through an op. `of_numbers` is that of operands read by `item()`."""
        if event.nodes and not of_numbers and not self.must_track(event.op, event.tensors):
            return
        parts = [self._through(event, self._given(event, it), it) for it in self._carriers(event)]
        lineage = merge(*parts, self._of_indices(event))
        # A number from the same cut as a tensor beside it tells nothing new.
        of_numbers = {cut: value for cut, value in of_numbers.items() if cut not in lineage}
        lineage = merge(lineage, self._through(event, of_numbers, None))
        is_negated = self._is_negated(event, filter(self._is_variable, event.tensors))
        for output in event.outputs:
            self._negated.discard(output)
            if is_negated:
                self._negated[output] = True
            if lineage and not self.is_float(output):
                # No gradient could have got through here, so an earlier cut took none away.
                self.attach(output, {c: it for c, it in lineage.items() if c.how == "discrete"})
            elif lineage and (event.nodes or self._reader.node(output) is None):
                self._lineages[output] = lineage

    def behind_rounding(self, backward: events.PassRecord) -> Lineage:
        """A cut for each op like `round` that is the pass's only way to some parameters."""
        sloped = breadth_first(
            backward.roots, lambda it: () if "rounding" in it.op.roles else it.next
        )
        reached, found = set(sloped), []
        for node in sloped if backward.failure is None else ():
            if "rounding" in node.op.roles and (parameters := self.unlearned(node) - reached):
                cut = self._cut_at("rounding", node.stack, [], node)
                found.append({cut: CutValue(parameters, Use.CHOICE)})
        return merge(*found)

    def leaving(
        self, tensor: Tensor, how: CutKind, stack: RawStack, switch: RawStack | None = None
    ) -> Lineage:
        """The lineage of a value taken from `tensor`. `switch` is the `no_grad`, if any."""
        lineage = {
            # A prediction may go on to be a target. What was a target or a weight stays one.
            cut: value._replace(use=Use.OUTSIDE_GRAPH) if value.use is Use.PREDICTION else value
            for cut, value in self.lineage(tensor).items()
        }
        if how == "numpy":
            lineage = {self._as_numpy(cut, stack): value for cut, value in lineage.items()}
        node = self._reader.node(tensor)
        if node is None or not (parameters := self.unlearned(node)):
            return lineage
        cut = self._cut_at(how, stack, switch or [], node)
        return merge(lineage, {cut: CutValue(parameters, Use.OUTSIDE_GRAPH)})

    def _carriers(self, event: OpRan) -> list[Tensor]:
        """The inputs whose values an op passes on. Beside floats, integers only choose."""
        tensors = [] if "shape only" in event.op.roles else event.tensors
        return list(filter(self.is_float, tensors)) or tensors

    def _of_indices(self, event: OpRan) -> Lineage:
        """The lineage of the indices or mask that an op picks by. In a loss, those are labels."""
        if "choice" not in event.op.roles or "loss" in self._roles(event):
            return {}
        indices = filterfalse(self.is_float, event.tensors)
        return cuts.with_use(merge(*map(self.lineage, indices)), Use.CHOICE)

    def _given(self, event: OpRan, tensor: Tensor) -> Lineage:
        if event.nodes:
            return self.lineage(tensor)
        how: CutKind = "discrete" if event.no_grad_at is None else "no_grad"
        return self.leaving(tensor, how, event.stack, event.no_grad_at)

    def _through(self, event: OpRan, lineage: Lineage, carrier: Tensor | None) -> Lineage:
        """`lineage` after a differentiable op that takes it in through `carrier`."""
        if not event.nodes or not lineage:
            return lineage
        others = [*event.tensors]
        if carrier is not None:
            del others[next(n for n, tensor in enumerate(others) if tensor is carrier)]
        in_graph = [tensor for tensor in others if self._reader.node(tensor)]
        data = [it for it in others if not self._is_variable(it) and self._reader.layout(it)[0]]
        terms = self._terms.get(carrier) if "additive" in event.op.roles else None
        if terms and any(self._reader.node(tensor) in terms for tensor in in_graph):
            self.straight_through.update(lineage)
        context = cuts.OpContext(
            event.op,
            self._roles(event),
            self._is_negated(event, [carrier]) != self._is_negated(event, in_graph),
            with_graph=bool(in_graph),
            with_parameter=any(_is_parameter(self._reader.node(it)) for it in in_graph),
            with_data=bool(data),
            with_number=len(event.tensors) < len(event.inputs),
            with_same_cut=any(lineage.keys() & self.lineage(it).keys() for it in in_graph),
        )
        return {c: it._replace(use=cuts.use_after(c, it.use, context)) for c, it in lineage.items()}

    def _roles(self, event: OpRan) -> frozenset[Role]:
        functions = self._reader.ops.enclosing(event.stack)
        return event.op.roles.union(*(function.roles & _LOSS_ROLES for function in functions))

    def _is_variable(self, tensor: Tensor) -> bool:
        """Whether a tensor depends on a parameter, in the graph or through a cut."""
        return self._reader.node(tensor) is not None or bool(self.lineage(tensor))

    def _is_negated(self, event: OpRan, operands: Iterable[Tensor]) -> bool:
        """Whether a linear op's result falls as the values behind all these operands rise."""
        op, values = event.op, list(event.inputs.values())
        if op.roles.isdisjoint(("linear", "scaling")):
            return False
        factor = next((value for value in values if isinstance(value, int | float)), 1)
        flips = op.name == "neg" or ("scaling" in op.roles and factor < 0)
        subtrahend = values[1] if op.name == "subtract" and len(values) > 1 else ...
        operands = list(operands)
        leading = [
            tensor for tensor in operands if tensor is not None and self._reader.node(tensor)
        ]
        signs = [(it in self._negated) ^ (it is subtrahend) for it in leading or operands]
        return bool(signs) and all(sign != flips for sign in signs)

    def unlearned(self, start: GraphNode) -> frozenset[GraphNode]:
        """The parameters behind a node that have not learned. No stretch is walked twice."""
        found: set[GraphNode] = set()
        for node in breadth_first([start], lambda it: () if it in self._upstream else it.next):
            cached = self._upstream.get(node) or ()
            found.update([node] if node.parameter else cached)
            if len(cached) > _MOST_CACHED:  # Or each layer of a deep model would keep a copy.
                self._upstream.discard(node)
        parameters = frozenset(node for node in found if node not in self.learned)
        if start.parameter is None:
            self._upstream[start] = parameters
        return parameters

    def _as_numpy(self, cut: Cut, stack: RawStack) -> Cut:
        """PyTorch demands the detach() in `x.detach().numpy()`, so it is no cut of its own."""
        if cut.how != "detach":
            return cut
        export = self._cut_at("numpy", stack, [], cut)
        lines = {
            it and (it.filename, it.lineno) for it in map(user_line, (cut.stack, export.stack))
        }
        return export if len(lines) == 1 else cut

    def _cut_at(self, how: CutKind, stack: RawStack, switch: RawStack, of: GraphNode | Cut) -> Cut:
        key = how, stack_key(stack), stack_key(switch)
        if key not in self._by_stack:
            switched = resolve(switch)
            lines = _ending_at_switch(resolve(stack), switched)
            name = of.node_name if isinstance(of, Cut) else of.name
            of_parameter = of.of_parameter if isinstance(of, Cut) else _is_parameter(of)
            cut = Cut(how, lines, name, len(self._by_line), user_line(switched), of_parameter)
            same_line = how, tuple((line.filename, line.lineno) for line in lines)
            # The stacks are kept so that the ids in the key stay theirs.
            self._by_stack[key] = self._by_line.setdefault(same_line, cut), [*stack, *switch]
        return self._by_stack[key][0]


def _is_parameter(node: GraphNode | None) -> bool:
    """Whether the node is a parameter's, or that of a view or cast of one."""
    while node and len(node.next) == 1 and ("view" in node.op.roles or node.op.name == "cast"):
        node = node.next[0]
    return node is not None and node.parameter is not None


def _ending_at_switch(
    stack: tuple[Location, ...], switch: tuple[Location, ...]
) -> tuple[Location, ...]:
    """End a stack in the function that switched gradients off: its callees did no wrong."""
    at_switch = [line for line in switch if not line.library]
    depths = [depth for depth, line in enumerate(stack) if not line.library]
    if not at_switch or len(at_switch) > len(depths):
        return stack
    at_op, last = [stack[depth] for depth in depths], len(at_switch) - 1
    functions = {(line.filename, line.function) for line in (at_op[last], at_switch[last])}
    if at_op[:last] != at_switch[:last] or len(functions) > 1:
        return stack
    # A decorator switches during the very call that leads to the op: end in the callee.
    last += at_op[last] == at_switch[last] and last + 1 < len(at_op)
    return stack[: depths[last] + 1]
