"""Follows values that left the graph, to see whether they come back as part of a prediction."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse
from operator import attrgetter

from sot_notebook.diagnosis.events import Call, Framework, GradNode, How, Tensor, reachable
from sot_notebook.diagnosis.trails import (
    Cut,
    Role,
    Trail,
    Trails,
    merge,
    optional,
    pending,
    stack_key,
)
from sot_notebook.diagnosis.vocabulary import (
    CHOICES,
    PRODUCTS,
    REARRANGEMENTS,
    SHAPE_ONLY,
    STEPS,
    canonical,
    compares,
    enclosing,
)
from sot_notebook.support.frames import RawStack, Site
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import resolve, user_line

_MOST_NOTED = 256
_FACTORS = PRODUCTS | {"multiply", "divide", "maximum", "minimum"}


class Cuts:
    """Keeps, for each live tensor computed from a cut value, the cuts behind it."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._trails: WeakIdentityMap[Trails] = WeakIdentityMap()
        self._by_stack: dict[object, tuple[Cut, list[Site]]] = {}
        self._by_line: dict[object, Cut] = {}

    def on(self, tensor: Tensor) -> Trails:
        return pending(self._trails.get(tensor))

    def follows(self, tensors: Iterable[Tensor]) -> bool:
        return self._trails.has_any(tensors)

    def leaving(
        self, tensor: Tensor, how: How, stack: RawStack, switch: RawStack | None = None
    ) -> Trails:
        """The trails of a value that is taken from `tensor` without its history.

        `switch` is where gradients were switched off.
        """
        # A prediction may go on to be a target. What was a target or a weight stays one.
        trails = {
            cut: Trail(trail.leaves, Role.LOOSE) if trail.role is Role.MAIN else trail
            for cut, trail in self.on(tensor).items()
        }
        if how == "numpy":
            trails = {self._as_numpy(cut, stack): trail for cut, trail in trails.items()}
        node = self._framework.node(tensor)
        if node is not None and (leaves := _unfed(node)):
            cut = self._cut(how, stack, switch or [], node.name)
            merge(trails, {cut: Trail(leaves, Role.LOOSE)})
        return trails

    def attach(self, tensor: Tensor, trails: Trails) -> None:
        if trails:
            merge(trails, self.on(tensor))
            self._trails[tensor] = trails

    def forward(self, call: Call, numbers: Trails) -> None:
        """Carry trails through an op. `numbers` are those of its Python operands."""
        if call.nodes and not self._trails and not numbers:
            return
        trails: Trails = {}
        for tensor in self._carriers(call):
            merge(trails, self._through(call, self._given(call, tensor), tensor))
        merge(trails, self._choices(call))
        # A number from the same cut as a tensor beside it tells nothing new.
        numbers = {cut: trail for cut, trail in numbers.items() if cut not in trails}
        merge(trails, self._through(call, numbers, None))
        for output in call.outputs if trails else ():
            if not self._is_float(output):
                # No gradient could have got through here, so an earlier cut took none away.
                self.attach(output, {c: t for c, t in trails.items() if c.how == "discrete"})
            elif call.nodes or self._framework.node(output) is None:
                self._trails[output] = trails

    def flattened(self, roots: Sequence[GradNode]) -> Trails:
        """The parameters that a pass reaches only through ops such as round, with those ops."""
        sloped = dict.fromkeys(reachable(roots, lambda node: canonical(node.op) not in STEPS))
        trails: Trails = {}
        for node in sloped:
            if canonical(node.op) in STEPS and (leaves := _unfed(node).difference(sloped)):
                cut = self._cut("flat", node.stack, [], node.name)
                merge(trails, {cut: Trail(leaves, Role.OPTIONAL)})
        return trails

    def _carriers(self, call: Call) -> list[Tensor]:
        """The inputs whose values an op passes on. Beside floats, integers only choose."""
        tensors = _tensors(call) if canonical(call.op) not in SHAPE_ONLY else []
        return [tensor for tensor in tensors if self._is_float(tensor)] or tensors

    def _choices(self, call: Call) -> Trails:
        """The trails of the indices or mask that an op picks by. In a loss, those are labels."""
        trails: Trails = {}
        if canonical(call.op) in CHOICES and not any(map(compares, enclosing(call.stack))):
            for index in filterfalse(self._is_float, _tensors(call)):
                merge(trails, self.on(index))
        return optional(trails)

    def _given(self, call: Call, tensor: Tensor) -> Trails:
        if call.nodes:
            return self.on(tensor)
        how: How = "discrete" if call.no_grad is None else "no_grad"
        return self.leaving(tensor, how, call.stack, call.no_grad)

    def _is_float(self, tensor: Tensor) -> bool:
        return "float" in self._framework.layout(tensor)[1]

    def _through(self, call: Call, trails: Trails, carrier: Tensor | None) -> Trails:
        if not call.nodes or not trails:
            return trails
        others = [tensor for tensor in _tensors(call) if tensor is not carrier]
        return {
            cut: Trail(trail.leaves, self._role(cut, trail.role, call, others))
            for cut, trail in trails.items()
        }

    def _role(self, cut: Cut, role: Role, call: Call, others: list[Tensor]) -> Role:
        """A value's role after a differentiable op that takes it together with `others`."""
        if role >= Role.OPTIONAL:
            return role
        op = canonical(call.op)
        weighted = any(_is_parameter(self._framework.node(tensor)) for tensor in others)
        in_loss = any(map(compares, enclosing(call.stack)))
        if role is Role.LOOSE:
            if compares(op) or in_loss:
                return Role.TARGET
            factor = cut.explicit and not weighted and op in _FACTORS
            return Role.WEIGHT if factor else Role.MAIN
        if weighted and op in PRODUCTS:
            return Role.MAIN
        beside_data = any(self._is_data(tensor, cut) for tensor in others)
        if role is Role.TARGET:
            # `x * w - offset.item() - y` has its real comparison last.
            judged = compares(op) and beside_data and not in_loss and not cut.explicit
            return Role.MAIN if judged else role
        # What is squared on its way to the loss is an error, so its factors are a prediction.
        judged = op in ("square", "pow", "abs") or ((compares(op) or in_loss) and beside_data)
        return Role.MAIN if judged else role

    def _is_data(self, tensor: Tensor, cut: Cut) -> bool:
        constant = self._framework.node(tensor) is None and cut not in self.on(tensor)
        return constant and self._framework.layout(tensor)[0] != ()

    def _as_numpy(self, cut: Cut, stack: RawStack) -> Cut:
        """PyTorch demands the detach() in `x.detach().numpy()`, so it is no cut of its own."""
        if cut.how != "detach":
            return cut
        export = self._cut("numpy", stack, [], cut.node)
        lines = (user_line(cut.stack), user_line(export.stack))
        return (
            export if len({line and (line.filename, line.lineno) for line in lines}) == 1 else cut
        )

    def _cut(self, how: How, stack: RawStack, switch: RawStack, node: str) -> Cut:
        key = how, stack_key(stack), stack_key(switch)
        if key not in self._by_stack:
            switched = resolve(switch)
            lines = _within(switched, resolve(stack))
            cut = Cut(how, lines, node, len(self._by_line), user_line(switched))
            same_line = how, tuple((line.filename, line.lineno) for line in lines)
            self._by_stack[key] = self._by_line.setdefault(same_line, cut), [*stack, *switch]
        return self._by_stack[key][0]


def _tensors(call: Call) -> list[Tensor]:
    return [value for value in call.inputs.values() if not isinstance(value, int | float)]


def _unfed(start: GradNode) -> frozenset[GradNode]:
    """The parameters behind a node that have had no gradient. No stretch is walked twice."""
    found: set[GradNode] = set()
    queue, seen = [start], {start}
    for node in queue:
        if node.leaf is not None:
            found.add(node)
        elif node.unfed is not None:
            found.update(node.unfed)
            if len(node.unfed) > _MOST_NOTED:  # Or each layer of a deep model would keep a copy.
                node.unfed = None
        else:
            unseen = set(node.next) - seen
            seen |= unseen
            queue += unseen
    leaves = frozenset(filterfalse(attrgetter("fed"), found))
    start.unfed = leaves if start.leaf is None else None
    return leaves


def _is_parameter(node: GradNode | None) -> bool:
    while node is not None and len(node.next) == 1 and canonical(node.op) in REARRANGEMENTS:
        node = node.next[0]
    return node is not None and node.leaf is not None


def _within(switch: tuple[Location, ...], stack: tuple[Location, ...]) -> tuple[Location, ...]:
    """End a stack in the function that switched gradients off: its callees did no wrong."""
    ours = [line for line in switch if not line.library]
    depths = [depth for depth, line in enumerate(stack) if not line.library]
    if not ours or len(ours) > len(depths):
        return stack
    mine = [stack[depth] for depth in depths]
    last = len(ours) - 1
    place = mine[last].filename, mine[last].function
    if mine[:last] != ours[:last] or place != (ours[last].filename, ours[last].function):
        return stack
    # A decorator switches during the very call that leads to the op: end in the callee.
    last += mine[last] == ours[last] and last + 1 < len(mine)
    return stack[: depths[last] + 1]
