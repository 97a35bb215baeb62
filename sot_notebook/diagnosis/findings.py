"""Puts each verdict into words."""

from dataclasses import replace

from sot_notebook.diagnosis import hints
from sot_notebook.diagnosis.events import Failure, GradNode, How
from sot_notebook.diagnosis.origins import Origin, Sample
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.diagnosis.records import Recorder
from sot_notebook.diagnosis.trails import Cut, Trail
from sot_notebook.support.frames import RawStack
from sot_notebook.trace.backward import Finding
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import resolve, user_line

_LONGEST_ERROR = 200

_CUTS: dict[How, str] = {
    "detach": "was detached",
    "stop_gradient": "was marked stop_gradient",
    "no_grad": "was computed with gradients off",
    "copy": "was copied into another tensor",
    "discrete": "went through an op with no derivative",
    "flat": "went through an op whose slope is 0",
    "numpy": "left the graph as a NumPy array",
    "item": "left the graph as a Python number",
}


def raised(record: PassRecord, failure: Failure, recorder: Recorder) -> Finding:
    node = failure.node
    # A leaf has no forward op of its own. The op that sent the gradient is the nearest line.
    blamed = failure.sender if node.leaf is not None and failure.sender is not None else node
    stack = resolve(blamed.stack)
    freed = _line(failure.freed)
    return Finding(
        kind="raises",
        node=node.name,
        message=_sentence(_failure_message(failure)),
        origin=user_line(stack),
        stack=stack,
        hint=hints.for_failure(failure, freed is not None and freed == _line(record.stack)),
        write=_line(failure.write),
        freed=freed,
        phase=failure.phase,
        layer=blamed.layer,
        pass_number=record.number,
        node_id=recorder.node_id(record, node),
    )


def nonfinite(record: PassRecord, recorder: Recorder) -> list[Finding]:
    """One finding for each line that spoiled the pass, the earliest first."""
    by_line: dict[object, list[Origin]] = {}
    for origin in record.culprits():
        line = _line(origin.stack)
        by_line.setdefault(line and (line.filename, line.lineno), []).append(origin)
    lines = list(by_line.values())
    doubtful = [origins[0] for origins in lines if all(origin.mingled for origin in origins)]
    mingled = [origins[0] for origins in lines if any(origin.mingled for origin in origins)]
    findings = [_spoiled(record, origins, recorder) for origins in lines]
    return [
        _doubted(finding, [other for other in mingled if other is not first])
        if first in doubtful
        else finding
        for finding, (first, *_) in zip(findings, lines, strict=True)
    ]


def starved(record: PassRecord, cut: Cut, trail: Trail) -> Finding:
    names = sorted(leaf.label for leaf in trail.leaves)
    whose = "a trainable parameter" if len(names) == 1 else f"{len(names)} trainable parameters"
    switch = f" Gradients were switched off at {cut.switch}." if cut.switch else ""
    return Finding(
        kind="nograd",
        node=cut.node,
        message=f"A value that depends on {whose} {_CUTS[cut.how]}, and then fed the loss."
        + switch,
        origin=user_line(cut.stack),
        stack=cut.stack,
        hint=hints.for_cut(cut.how),
        phase="forward",
        reached=tuple(names),
        pass_number=record.number,
    )


def place(stack: RawStack | None) -> str:
    """A line, for use inside a sentence."""
    return str(_line(stack) or "a line that was not observed")


def _spoiled(record: PassRecord, origins: list[Origin], recorder: Recorder) -> Finding:
    origin, stack = origins[0], resolve(origins[0].stack)
    # A NaN loss spoils gradients by so many ways that the ways are not told apart.
    carriers = {
        node: None
        for node, found in record.carried.items()
        if record.loss or not set(found).isdisjoint(origins)
    }
    reached = [node for node in record.harmed if node in carriers]
    ids = (recorder.node_id(record, node) for node in dict.fromkeys([origin.node, *carriers]))
    came_back = origin.discarded and not record.loss
    return Finding(
        kind="nonfinite",
        node=origin.node.name if origin.node else origin.op,
        message=_origin_message(origin, ", and that reached the loss" if record.loss else ""),
        origin=user_line(stack),
        stack=stack,
        hint=f"{origin.hint} {hints.DISCARDED}".lstrip() if came_back else origin.hint,
        phase=origin.phase,
        layer=origin.node.layer if origin.node else "",
        reached=tuple(sorted(f"{recorder.call_name(node)}.grad" for node in reached)),
        pass_number=record.number,
        node_id=recorder.node_id(record, origin.node),
        path=tuple(number for number in ids if number is not None),
    )


def _doubted(finding: Finding, rivals: list[Origin]) -> Finding:
    if not rivals:
        return finding
    others = " and ".join(place(rival.stack) for rival in rivals)
    doubt = (
        f"This line may be harmless: its value met that from {others}, "
        "and which of them got through was not observed."
    )
    return replace(finding, message=f"{finding.message} {doubt}")


def _origin_message(origin: Origin, outcome: str) -> str:
    return _sentence(f"{_event(origin)} ({_figures(origin.sample)}){outcome}.")


def _sentence(text: str) -> str:
    """Give "an unidentified node" a capital. A name, such as add1GradNode, keeps its case."""
    return text[0].upper() + text[1:] if text.startswith("an ") else text


def _event(origin: Origin) -> str:
    word, node, cause = origin.sample.word, origin.node, origin.cause
    # An op with no node may as well prepare data or update weights.
    op = f"In the forward pass, {origin.op} ({node.name})" if node else f"A call of {origin.op}"
    if origin.kind in ("written", "earlier"):
        holder = origin.parameter.label if origin.parameter else "a tensor"
        if origin.kind == "written":
            return f"After this write, {holder} held {word}"
        return f"When it was used here, {holder} already held {word} that no observed op made"
    if origin.kind in ("mask", "data"):
        return f"{word} entered the computation here"
    if origin.kind == "unmasked" and cause is not None:
        source = f"the {cause.sample.word} {_source(cause)}"
        if node and origin.phase != "forward":
            return f"{node.name} turned {source} into a gradient of {word}"
        return f"{op} " + (f"turned {source} into NaN" if word == "NaN" else f"took in {source}")
    if node is None or origin.phase == "forward":
        return f"{op} made {word} from finite values"
    return _backward_event(origin, node)


def _backward_event(origin: Origin, node: GradNode) -> str:
    word = origin.sample.word
    if origin.suspects:
        uses = ", ".join(f"{suspect.name} at {place(suspect.stack)}" for suspect in origin.suspects)
        return f"{_subject(node)} received {word} from an op that uses its result: one of {uses}"
    if origin.phase == "accumulation":
        return f"The gradients given to {_subject(node)} came to {word}"
    inside = f", at {place(origin.cause.stack)}" if origin.cause else ""
    actor = f"A hook on {_subject(node)}" if origin.phase == "hook" else node.name
    return f"{actor} turned a finite gradient into {word}{inside}"


def _source(cause: Origin) -> str:
    if cause.kind == "earlier":
        return "that it was given"
    return f"from {place(cause.stack)}"


def _figures(sample: Sample) -> str:
    parts = []
    if sample.size > 1:
        parts += [f"{sample.count:,} of {sample.size:,} elements", f"first at {list(sample.index)}"]
    inputs = {name: value for name, value in sample.inputs.items() if name != "out"}
    for name, value in (inputs or sample.inputs).items():
        label = "result" if name == "out" else "input" if [*inputs] == ["x"] else f"{name} ="
        parts.append(f"{label} {value:.6g}")
    if sample.gradient is not None:
        parts.append(f"gradient {sample.gradient:.6g}")
    if sample.dtype in ("float16", "bfloat16"):
        parts.append(f"in {sample.dtype}")
    return ", ".join(parts) or "1 element"


def _failure_message(failure: Failure) -> str:
    node, error = failure.node, failure.error
    error = error if len(error) <= _LONGEST_ERROR else f"{error[:_LONGEST_ERROR]}..."
    inside = f" at {line}" if (line := _line(failure.raised)) else ""
    if failure.phase == "stale":
        what = _stale_tensor(failure)
        return f"{node.name} needs {what} as it was in the forward pass, but it was overwritten."
    if failure.phase == "freed":
        return f"{node.name} was reached again after an earlier backward pass had freed it."
    subject = f"A hook on {_subject(node)}" if failure.phase == "hook" else _subject(node)
    sender = failure.sender if node.leaf is not None else None
    sent = f"; the gradient came from {sender.name}" if sender else ""
    verb = "failed with" if failure.mismatch else "raised"
    return f"{subject} {verb} {error}{inside}{sent}."


def _stale_tensor(failure: Failure) -> str:
    if failure.parameter is not None:
        return failure.parameter.label
    if failure.stale == "out":
        return "its result"
    return f"its saved tensor {failure.stale}".rstrip()


def _subject(node: GradNode) -> str:
    return f"{node.name} of {node.label}" if node.leaf is not None else node.name


def _line(stack: RawStack | None) -> Location | None:
    return user_line(resolve(stack or []))
