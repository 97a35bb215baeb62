"""The `nograd` verdict: a parameter fed the loss through a cut in the graph, and never learned."""

from collections.abc import Iterator, Sequence

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check, Verdict, place
from sot_notebook.diagnosis.events import CutKind, GraphNode, Tensor
from sot_notebook.diagnosis.ops import COMPILED_REGION, OpKind
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import WeakIdentityMap

from .cuts import Cut, Lineage, Use, merge, with_use
from .round_trips import RoundTrips
from .tracking import CutTracker

_OR_FREEZE = "to train them, or freeze them if this is meant."
_SMOOTH = "Use a smooth form of this step, or a straight-through estimator."
_OWN_TERM = (
    "This is a straight-through estimator, so the detach is right: give these parameters a loss "
    "term of their own, or update them by a moving average."
)
_WORDS: dict[CutKind, tuple[str, str]] = {
    "detach": (
        "was detached",
        "Remove the detach() to train them, or freeze them to say that this is meant.",
    ),
    "stop_gradient": ("was marked stop_gradient", f"Leave the flag alone {_OR_FREEZE}"),
    "no_grad": ("was computed with gradients off", f"Compute it with gradients on {_OR_FREEZE}"),
    "copy": (
        "was copied into another tensor",
        "That copies the values, not their history: use stack, concat or clone.",
    ),
    "discrete": ("went through an op with no derivative", _SMOOTH),
    "rounding": ("went through an op whose slope is 0", _SMOOTH),
    "numpy": (
        "left the graph as a NumPy array",
        "Autograd does not follow NumPy: write this step with tensor ops, or as a custom op.",
    ),
    "item": (
        "left the graph as a Python number",
        "A Python number has no history: compute with the tensor itself.",
    ),
}


class MissingGradient(Check):
    """Reports each cut behind which a parameter was meant to learn and got no gradient.

    If any optimizer steps, the parameters that such optimizers hold are the ones meant to learn.
    If none does, or none has since the parameter was made, that is presumed from how the loss uses
    the cut value.
    """

    is_about_whole_run = True
    looks_for = "missing gradient"

    def __init__(self, reader: TensorReader, names: ParameterNames) -> None:
        super().__init__(reader, names)
        self._tracker = CutTracker(reader)
        self._round_trips = RoundTrips(reader, self._tracker.pending)
        self._in_running_pass: dict[events.PassRecord, Lineage] = {}
        self._in_any_loss: Lineage = {}
        self._first_pass: dict[Cut, events.PassRecord] = {}
        self._optimized: WeakIdentityMap[bool] = WeakIdentityMap()
        self._held: WeakIdentityMap[bool] = WeakIdentityMap()
        """The parameters whose nodes are in `_optimized`."""
        self._copied_from: WeakIdentityMap[set[GraphNode]] = WeakIdentityMap()
        self._just_made: WeakIdentityMap[bool] = WeakIdentityMap()
        """The parameters made since the latest pass or step. A write to one initialises it."""
        self._made_since_step: WeakIdentityMap[bool] = WeakIdentityMap()
        """The tensors made since the latest step, and the nodes of those that were cut off."""
        self._updated: WeakIdentityMap[GraphNode] = WeakIdentityMap()
        """The parameters that count as having learned because of a write, with their nodes."""
        self._any_pass = self._any_optimizer = self._any_rounding = False
        self._latest_region: RawStack | None = None
        self._doubtful_region: RawStack | None = None

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return (
            bool(self._round_trips)
            or "rounding" in op.roles
            or self._tracker.must_track(op, inputs)
        )

    def op_ran(self, event: events.OpRan) -> None:
        self._any_rounding |= "rounding" in event.op.roles
        if event.op is COMPILED_REGION and event.no_grad_at is None:
            self._latest_region = event.stack
        self._tracker.op_ran(event, self._round_trips.of_numbers(event))

    def compiled_graph_ran(self, event: events.CompiledGraphRan) -> None:
        tracker, nodes = self._tracker, filter(None, map(self.reader.node, event.inputs))

        def carry(target: Tensor, source: Tensor) -> None:
            tracker.attach(target, tracker.lineage(source), sign_of=source)

        if any(map(tracker.lineage, event.inputs)) or any(map(tracker.unlearned, nodes)):
            for output, stand_in in zip(
                event.outputs, event.follow(self, carry) or (), strict=False
            ):
                carry(output, stand_in)

    def tensor_created(self, event: events.TensorCreated) -> None:
        if self._any_optimizer:  # It may yet be told to collect a gradient.
            self._made_since_step[event.tensor] = True
        if self._round_trips and self._tracker.is_float(event.tensor):
            self._tracker.attach(event.tensor, self._round_trips.returning(*event))

    def graph_cut(self, event: events.GraphCut) -> None:
        lineage = self._tracker.leaving(event.tensor, event.how, event.stack)
        if event.result is None:
            self._round_trips.leaving(event.tensor, lineage, event.stack)
        elif event.how == "copy":
            self._written(event.result, lineage)
        else:
            self._tracker.attach(event.result, lineage, sign_of=event.tensor)
            self._tracker.note_terms(event.tensor, event.result)

    def tensor_written(self, event: events.TensorWritten) -> None:
        lineage = merge(*map(self._tracker.lineage, event.sources))
        self._written(event.target, lineage, event.sources)

    def parameter_made(self, event: events.ParameterMade) -> None:
        self._just_made[event.tensor] = self._made_since_step[event.tensor] = True
        if node := self._updated.get(event.tensor):  # A framework may fill it before it tells.
            self._tracker.learned.discard(node)

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        self._any_optimizer = True
        if self._made_since_step:
            self._just_made, self._made_since_step = WeakIdentityMap(), WeakIdentityMap()
        for parameter in self._held.missing(event.parameters):
            if (node := self.reader.node(parameter)) is not None:
                self._held[parameter] = self._optimized[node] = True
        for parameter, gradient in zip(event.parameters, event.gradients, strict=True):
            if gradient is None and self.reader.node(parameter) is not None:
                self._doubtful_region = self._latest_region

    def backward_started(self, event: events.BackwardStarted) -> None:
        self._any_pass, self._just_made = True, WeakIdentityMap()
        self._in_running_pass[event.backward] = merge(*map(self._tracker.lineage, event.roots))

    def backward_finished(self, event: events.BackwardFinished) -> None:
        backward, tracker = event.backward, self._tracker
        rounded = tracker.behind_rounding(backward) if self._any_rounding else {}
        lineage = merge(self._in_running_pass.pop(backward), rounded)
        flat = set().union(*(value.parameters for value in rounded.values()))
        # A pass that failed or was interrupted would have reached the rest of its graph too.
        whole = backward.failure or lineage
        for node in events.reachable(backward.roots) if whole else backward.gradients:
            if node.parameter is not None and node not in tracker.learned and node not in flat:
                tracker.learned[node] = True
        # A pass for chosen inputs, as `grad()` makes, leaves out the other parameters on purpose.
        if lineage and not backward.failure and not event.results:
            lineage = {cut: value.without_deleted() for cut, value in lineage.items()}
            behind = [node for value in lineage.values() for node in value.parameters]
            self.names.find(behind)
            for node in behind:
                if node.parameter and node.parameter() in self._made_since_step:
                    self._made_since_step[node] = True
            self._in_any_loss = tracker.pending(merge(self._in_any_loss, lineage))
            self._first_pass = {c: self._first_pass.get(c, backward) for c in self._in_any_loss}
        self._round_trips.forget_learned()

    def call_raised(self, event: events.CallRaised) -> None:
        if event.lacks_graph:  # That error has a verdict of its own, which names the cut.
            for cut in merge(*map(self._tracker.lineage, event.inputs)):
                if cut.deliberate:
                    self._in_any_loss.pop(cut, None)

    def verdicts(self) -> Iterator[Verdict]:
        found = self._in_any_loss
        for cut in sorted(found, key=lambda cut: (-found[cut].use, cut.deliberate, cut.order)):
            parameters, use = found[cut]
            if missing := [node for node in parameters if self._should_have_learned(node, use)]:
                yield self._verdict(cut, missing)

    def gaps(self) -> Iterator[str]:
        yield from self._round_trips.gaps()
        if self._doubtful_region and not any(self.verdicts()):
            yield (
                f"The compiled region called at {place(self._doubtful_region)} hides its ops, so "
                "whether it cut off the parameters that got no gradient was not observed. To see "
                f"inside it, run the cell after {self.reader.how_to_disable_compiler}."
            )

    def _written(self, target: Tensor, lineage: Lineage, sources: Sequence[Tensor] = ()) -> None:
        node = self.reader.node(target)
        if node is not None and node.parameter is not None:
            lineage = with_use(lineage, Use.CHOICE)
            # Once training is under way, this is how an averaged or copied network learns.
            parameter = node.parameter()
            if self._any_pass and parameter not in self._just_made:
                if parameter is not None and node not in self._tracker.learned:
                    self._updated[parameter] = node
                self._tracker.learned[node] = True
            else:
                behind = [value.parameters for value in lineage.values()]
                behind += map(self._tracker.unlearned, filter(None, map(self.reader.node, sources)))
                copied = self._copied_from.get_or_make(node, lambda _: set())
                copied |= set().union(*behind) - {node}
        self._tracker.attach(target, lineage)

    def _should_have_learned(self, node: GraphNode, use: Use) -> bool:
        learned = self._tracker.learned
        # A copy or a moving average of a network that learns follows it, and needs no gradient.
        follows = learned.has_any(self._copied_from.get(node) or ())
        if node in learned or follows:
            return False
        if self._any_optimizer and node not in self._made_since_step:
            return node in self._optimized
        return use.suggests_mistake

    def _verdict(self, cut: Cut, missing: list[GraphNode]) -> Verdict:
        count = len(missing)
        whose = "a trainable parameter" if count == 1 else f"{count} trainable parameters"
        what, hint = _WORDS[cut.how]
        hint = _OWN_TERM if cut in self._tracker.straight_through else hint
        switch = f" Gradients were switched off at {cut.switch}." if cut.switch else ""
        return Verdict(
            "nograd",
            f"A value that depends on {whose} {what}, and then fed the loss.{switch}",
            cut.stack,
            self._first_pass[cut],
            hint,
            "forward",
            cut.node_name,
            reached=tuple(sorted(map(self.names.of, missing))),
            without_gradient=missing,
            reached_summary=self.names.summary(missing),
        )
