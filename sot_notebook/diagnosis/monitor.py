"""What a producer reports to while the user's code runs."""

import math
from collections.abc import Iterable, Sequence
from types import FrameType

from sot_notebook.diagnosis.cuts import Cuts
from sot_notebook.diagnosis.events import Call, Failure, Framework, GradNode, How, Tensor, reachable
from sot_notebook.diagnosis.history import History
from sot_notebook.diagnosis.names import name_parameters, running_frames
from sot_notebook.diagnosis.passes import BackwardPass, PassRecord
from sot_notebook.diagnosis.roundtrips import RoundTrips
from sot_notebook.diagnosis.shield import shielded
from sot_notebook.diagnosis.trails import Trails, merge, optional, starving
from sot_notebook.diagnosis.values import Values
from sot_notebook.diagnosis.vocabulary import STEPS, canonical
from sot_notebook.support.frames import RawStack
from sot_notebook.trace.stacks import expand


class Monitor:
    """Takes one producer's events. Every stack is raw, from `trace.stacks.capture`.

    Ops inside a built-in derivative or an optimizer need not be reported.
    """

    def __init__(self, framework: Framework, history: History) -> None:
        self.faults = history.faults
        self._framework = framework
        self._history = history
        self._values = Values(framework)
        self._cuts = Cuts(framework)
        self._round_trips = RoundTrips(framework)
        self._calls: dict[str, int] = {}

    def ordinary(self, node: GradNode, inputs: Sequence[Tensor], output: Tensor) -> bool:
        """Does instead of `forward`, if it returns True: most ops have nothing to be followed.

        It spares a producer the making of a `Call`. It is not shielded.
        """
        if self._round_trips or self._cuts.follows(inputs):
            return False
        if finite := self._values.are_finite(inputs, output):
            node.number = self._calls[node.op] = self._calls.get(node.op, 0) + 1
        return finite

    @shielded
    def forward(self, call: Call) -> None:
        """An op ran, whether or not it made a node."""
        for node in call.nodes:
            node.number = self._calls[node.op] = self._calls.get(node.op, 0) + 1
        if self._history.explaining:
            self._values.forward(call)
        numbers = self._round_trips and any(_computed(v, call.stack) for v in call.inputs.values())
        self._cuts.forward(call, self._round_trips.imported(None, call.stack) if numbers else {})

    @shielded
    def created(self, tensor: Tensor, stack: RawStack) -> None:
        """A tensor was made from the user's numbers or arrays, as by `to_tensor` or `full`."""
        if self._history.explaining and not self._values.knows(tensor):
            self._values.created(tensor, stack)
        if self._round_trips and "float" in self._framework.layout(tensor)[1]:
            self._cuts.attach(tensor, self._round_trips.imported(tensor, stack))

    @shielded
    def cut(self, tensor: Tensor, how: How, stack: RawStack, result: Tensor | None = None) -> None:
        """Values were taken from `tensor` without their history, into `result` or to the host.

        If the tensor itself is losing its node, report that first, with itself as the result.
        """
        trails = self._cuts.leaving(tensor, how, stack)
        if result is None:
            self._round_trips.exported(tensor, trails, stack)
        else:
            self._cuts.attach(result, trails)
            self._values.copied(tensor, result)

    @shielded
    def written(self, target: Tensor, source: Tensor | None = None) -> None:
        """`target` was changed in place, to the values of `source` if those are known.

        Not needed for an in-place op that `forward` reports, unless the target is a parameter.
        """
        node = self._framework.node(target)
        self._values.forget(target)
        self._values.copied(source, target)
        trails = {} if source is None else self._cuts.on(source)
        if node is not None and node.leaf is not None:
            # Once training is under way, this is how an averaged or copied network learns.
            node.fed |= self._history.count > 0
            trails = optional(trails)
        self._cuts.attach(target, trails)

    @shielded
    def optimizer_stepped(
        self, parameters: Sequence[Tensor], gradients: Iterable[Tensor | None] = ()
    ) -> None:
        """An optimizer takes a step. `parameters` are all that it holds, with a gradient or not.

        Their `gradients` show whether it only passes on what an op since the pass has spoiled.
        """
        self._history.optimizing = True
        for node in self._nodes(parameters):
            node.optimized = True
        for gradient, parameter in zip(gradients if self._values else (), parameters, strict=False):
            self._values.copied(gradient, parameter)

    @shielded
    def scaler_decided(self, parameters: Iterable[Tensor], skipped: bool) -> None:
        """A loss scaler took or skipped the step of the optimizer that holds `parameters`."""
        self._history.scaler_decided(self._nodes(parameters), skipped)

    def backward(self, roots: Sequence[Tensor], stack: RawStack) -> BackwardPass:
        """A pass starts from `roots`, whether or not they have nodes. End it with `finished`."""
        backward = self.backward_from(self._nodes(roots), stack)
        self._inspect_roots(roots, backward.record)
        return backward

    def backward_from(self, roots: Sequence[GradNode], stack: RawStack) -> BackwardPass:
        """The same for a pass whose root tensors are not at hand, as in a post-mortem."""
        history = self._history
        record = PassRecord(history.next_number(), stack, roots)
        values = self._values if history.explaining else None
        return BackwardPass(record, self._framework, values, history.detailed, self.faults)

    @shielded
    def finished(
        self,
        backward: BackwardPass,
        failure: Failure | None = None,
        results: Sequence[GradNode] = (),
        frames: Sequence[FrameType] | None = None,
    ) -> None:
        """A pass ended. `results` are the nodes of the tensors that `grad()` was asked about.

        Parameters are named from `frames`, by default the running ones.
        """
        record = backward.record
        backward.close(results)
        record.failure = failure
        flat: set[GradNode] = set()
        if not failure and not STEPS.isdisjoint(map(canonical, self._calls)):
            trails = self._cuts.flattened(record.roots)
            merge(record.cuts, trails)
            flat.update(*(trail.leaves for trail in trails.values()))
        # A pass that failed or was interrupted would have fed the rest of its graph too.
        nodes = reachable(record.roots) if failure or record.cuts else record.gradients
        leaves = [node for node in nodes if node.leaf is not None]
        for leaf in leaves:
            leaf.fed |= leaf not in flat
        leaves += (leaf for trail in record.cuts.values() for leaf in trail.leaves)
        leaves += filter(None, [origin.parameter for origin in record.loss])
        if not all(leaf.searched for leaf in leaves):
            name_parameters(self._framework, leaves, running_frames() if frames is None else frames)
        self._history.add(record, partial=bool(results))
        if self._round_trips:
            self._round_trips.prune()

    @shielded
    def _inspect_roots(self, roots: Sequence[Tensor], record: PassRecord) -> None:
        trails: Trails = {}
        for root in roots:
            merge(trails, self._cuts.on(root))
            # Elements of a larger root may be dropped by the gradient that comes with it.
            if self._history.explaining and math.prod(self._framework.layout(root)[0]) == 1:
                record.loss += self._values.taints(root, record.stack)
        record.cuts = starving(trails)

    def _nodes(self, tensors: Iterable[Tensor]) -> list[GradNode]:
        return [node for node in map(self._framework.node, tensors) if node is not None]


def _computed(value: object, stack: RawStack) -> bool:
    """Whether an operand is a Python float that no function on the stack has as a literal."""
    # Expanded, because translated code has computed numbers among its literals.
    literals = (constant for code, _ in expand(stack) for constant in code.co_consts)
    return isinstance(value, float) and not any(value is literal for literal in literals)
