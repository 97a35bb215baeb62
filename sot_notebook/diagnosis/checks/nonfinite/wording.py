"""Puts the origins of a bad pass into words."""

from collections.abc import Iterator

from sot_notebook.diagnosis.check import Verdict, line_of, place, sentence
from sot_notebook.diagnosis.ops import COMPILED_REGION
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.trace.stacks import resolve

from . import hints
from .backward import BackwardTracer
from .origins import BadElements, Origin


def verdicts(bad: BackwardTracer, names: ParameterNames) -> Iterator[Verdict]:
    """One verdict for each line that made the pass non-finite, the earliest first."""
    by_line: dict[object, list[Origin]] = {}
    for origin in bad.culprits():
        line = line_of(origin.stack)
        by_line.setdefault(line and (line.filename, line.lineno), []).append(origin)
    ambiguous = [found[0] for found in by_line.values() if any(it.ambiguous for it in found)]
    for origins in by_line.values():
        origin, node = origins[0], origins[0].node
        rivals = [it for it in ambiguous if it is not origin] * all(it.ambiguous for it in origins)
        # A NaN loss reaches gradients by so many ways that the ways are not told apart.
        own = set(origins)
        carriers = {
            it: None
            for it, found in bad.origins.items()
            if found and (bad.loss or own & set(found))
        }
        outcome = ", and that reached the loss" if bad.loss else ""
        message = f"{_event(origin, names)} ({_figures(origin.elements)}){outcome}."
        came_back = origin.discarded and not bad.loss
        yield Verdict(
            "nonfinite",
            sentence(message) + _doubt(rivals),
            resolve(origin.stack),
            bad.record,
            f"{origin.hint} {hints.DISCARDED}".lstrip() if came_back else origin.hint,
            origin.phase,
            node.name if node else origin.op.name,
            node.layer if node else "",
            reached=tuple(sorted(f"{names.of(it)}.grad" for it in bad.harmed if it in carriers)),
            node=node and node.reference(),
            path=[node and node.reference(), *carriers],
            in_compiled_code=origin.op == COMPILED_REGION or bool(node and node.compiled),
        )


def _doubt(rivals: list[Origin]) -> str:
    others = " and ".join(place(rival.stack) for rival in rivals)
    return others and (
        f" This line may be harmless: its value met that from {others}, "
        "and which of them got through was not observed."
    )


def _event(origin: Origin, names: ParameterNames) -> str:
    word, node, cause, name = origin.elements.word, origin.node, origin.cause, origin.op.name
    # An op with no node may as well prepare data or update weights.
    op = f"In the forward pass, {name} ({node.name})" if node else f"A call of {name}"
    holder = names.of(origin.parameter) if origin.parameter else "a tensor"
    if origin.kind == "written":
        return f"After this write, {holder} held {word}"
    if origin.kind == "earlier":
        return f"When it was used here, {holder} already held {word} that no observed op made"
    if origin.kind in ("mask", "data"):
        return f"{word} entered the computation here"
    if origin.kind == "unmasked" and cause is not None:
        whence = "that it was given" if cause.kind == "earlier" else f"from {place(cause.stack)}"
        source = f"the {cause.elements.word} {whence}"
        if node and origin.phase != "forward":
            return f"{node.name} turned {source} into a gradient of {word}"
        return f"{op} " + (f"turned {source} into NaN" if word == "NaN" else f"took in {source}")
    if node is None or origin.phase == "forward":
        return f"{op} made {word} from finite values"
    subject = names.with_owner(reference) if (reference := node.reference()) else node.name
    if origin.suspects:
        uses = ", ".join(f"{suspect.name} at {place(suspect.stack)}" for suspect in origin.suspects)
        return f"{subject} received {word} from an op that uses its result: one of {uses}"
    if origin.phase == "accumulation":
        return f"The gradients given to {subject} came to {word}"
    actor = f"A hook on {subject}" if origin.phase == "hook" else node.name
    inside = f", at {place(cause.stack)}" if cause else ""
    return f"{actor} turned a finite gradient into {word}{inside}"


def _figures(bad: BadElements) -> str:
    parts = []
    if bad.size > 1:
        parts += [f"{bad.how_many:,} of {bad.size:,} elements", f"first at {list(bad.first)}"]
    inputs = {name: value for name, value in bad.inputs.items() if name != "out"}
    for name, value in (inputs or bad.inputs).items():
        label = "result" if name == "out" else "input" if [*inputs] == ["x"] else f"{name} ="
        parts.append(f"{label} {value:.6g}")
    if bad.gradient is not None:
        parts.append(f"gradient {bad.gradient:.6g}")
    if bad.dtype in ("float16", "bfloat16"):
        parts.append(f"in {bad.dtype}")
    return ", ".join(parts) or "1 element"
