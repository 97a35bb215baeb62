"""The `raises` verdict: an exception left a backward pass."""

from collections.abc import Iterator

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check, Verdict, line_of, sentence
from sot_notebook.diagnosis.events import GraphNode, NodeFailure, PassRecord
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import stack_key
from sot_notebook.support.words import counted
from sot_notebook.trace.stacks import resolve

_MOST_PLACES = 8


class BackwardError(Check):
    """Names the forward line of each node that raised. A loop's repeats of one are left out."""

    looks_for = "error"

    def __init__(self, reader: TensorReader, names: ParameterNames) -> None:
        super().__init__(reader, names)
        self._first_at_place: dict[object, tuple[PassRecord, NodeFailure]] = {}
        self._dropped = 0

    def backward_finished(self, event: events.BackwardFinished) -> None:
        if (failure := event.backward.failure) is not None:
            place = failure.phase, stack_key(failure.node.stack)
            if len(self._first_at_place) < _MOST_PLACES or place in self._first_at_place:
                self._first_at_place.setdefault(place, (event.backward, failure))
            else:
                self._dropped += 1

    def verdicts(self) -> Iterator[Verdict]:
        for backward, failure in self._first_at_place.values():
            if failure.recomputation is not None:
                yield _recomputed_otherwise(backward, failure.node, failure.recomputation)
                continue
            # A parameter has no forward op. The op that sent it the gradient is the nearest line.
            sender = _sender(failure.node, backward) if failure.node.parameter else None
            blamed, freed = sender or failure.node, line_of(failure.freed)
            yield Verdict(
                "raises",
                sentence(self._message(failure, sender)),
                resolve(blamed.stack),
                backward,
                _hint(failure, freed is not None and freed == line_of(backward.stack)),
                failure.phase,
                failure.node.name,
                blamed.layer,
                write=line_of(failure.write),
                freed=freed,
                node=failure.node,
                in_compiled_code=failure.node.compiled,
            )

    def forget(self) -> None:
        self._first_at_place.clear()

    def notes(self) -> Iterator[str]:
        if self._dropped:
            passes = counted(self._dropped, "pass", "passes")
            yield f"{passes} failed in other places than the {_MOST_PLACES} shown."

    def _message(self, failure: NodeFailure, sender: GraphNode | None) -> str:
        name = failure.node.name
        if failure.phase == "stale":
            what = f"its saved tensor {failure.stale_name}".rstrip()
            what = "its result" if failure.stale_name == "out" else what
            what = self.names.of(failure.stale_parameter) if failure.stale_parameter else what
            return f"{name} needs {what} as it was in the forward pass, but it was overwritten."
        if failure.phase == "freed":
            return f"{name} was reached again after an earlier backward pass had freed it."
        subject = "A hook on " * (failure.phase == "hook") + self.names.with_owner(failure.node)
        verb = "failed with" if failure.mismatch else "raised"
        inside = f" at {line}" if (line := line_of(failure.raised)) else ""
        sent = f"; the gradient came from {sender.name}" if sender else ""
        return f"{subject} {verb} {failure.error}{inside}{sent}."


def _recomputed_otherwise(
    backward: PassRecord, node: GraphNode, runs: events.Recomputation
) -> Verdict:
    forward, again = runs
    if forward and again:
        before, after = (f"{it.layout[1]}{list(it.layout[0])}" for it in (forward, again))
        what = f"saved a {before} tensor in the forward pass, and a {after} one when recomputed"
    elif forward:
        what = "ran in the forward pass, and was skipped in the recomputation"
    else:
        what = "ran in the recomputation, and had not run at that point in the forward pass"
    blamed = forward or again
    assert blamed is not None
    return Verdict(
        "raises",
        f"A checkpointed function did not repeat itself during backward(): this call {what}.",
        resolve(blamed.stack),
        backward,
        "Whatever the function reads, such as an attribute, a global or train() and eval() mode, "
        "must stay as it is until backward() has run. An argument of checkpoint() does.",
        "derivative",
        node.name,
        blamed.layer,
        node=node,
    )


def _sender(node: GraphNode, backward: PassRecord) -> GraphNode | None:
    """The last node to send `node` a gradient, or else the nearest that could have."""
    candidates = [*reversed(backward.gradients), *events.reachable(backward.roots)]
    return next((other for other in candidates if node in other.next), None)


def _hint(failure: NodeFailure, freed_by_same_call: bool) -> str:
    if failure.phase == "stale" and failure.stale_parameter is not None:
        return (
            "A parameter was updated between this forward call and its backward pass: call "
            "backward() before the update, or run the forward pass again after it."
        )
    if failure.phase == "stale":
        return "Use the out-of-place form of that write, or write into a clone()."
    if failure.phase == "freed" and freed_by_same_call:
        return (
            "This result is carried over from an earlier iteration: detach() it between "
            "iterations, or compute it inside the loop."
        )
    if failure.phase == "freed":
        return (
            "Add the losses and call backward() once, detach() what one of them should not train, "
            "or give the first call retain_graph=True."
        )
    if failure.mismatch == "count":
        return "Return one gradient for each input of forward, or None for one that needs none."
    if failure.mismatch == "shape" and failure.phase == "hook":
        return "What a hook returns replaces the gradient: return None to leave it as it is."
    return ""
