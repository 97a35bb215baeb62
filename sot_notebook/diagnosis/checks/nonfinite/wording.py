"""Puts the origins of NaNs and infinities into words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from sot_notebook.diagnosis.check import Verdict, line_of, place, sentence
from sot_notebook.diagnosis.events import CallRaised
from sot_notebook.diagnosis.ops import COMPILED_REGION
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.support.words import listed
from sot_notebook.trace.stacks import resolve

from . import hints
from .abandoned import Suspect
from .backward import BackwardTracer
from .origins import BadElements, Origin

_MOST_NUMBERS = 5


def of_pass(bad: BackwardTracer, names: ParameterNames) -> Iterator[Verdict]:
    """One verdict for each line that made the pass non-finite, the earliest first."""
    outcome = ", and that reached the loss" if bad.loss else ""
    for origins, verdict in _by_line(bad.culprits(), outcome, names):
        # A NaN loss reaches gradients by so many ways that the ways are not told apart.
        own = set(origins)
        carriers = {it: None for it, found in bad.origins.items() if bad.loss or own & set(found)}
        harmed = names.without_unnamed([node for node in bad.harmed if node in carriers])
        came_back = origins[0].discarded and not bad.loss
        yield replace(
            verdict,
            backward=bad.record,
            hint=f"{verdict.hint} {hints.DISCARDED}".lstrip() if came_back else verdict.hint,
            reached=tuple(sorted(f"{names.of(node)}.grad" for node in harmed)),
            reached_summary=names.summary(harmed),
            path=[verdict.node, *carriers],
        )


def of_abandoned(loss: Suspect, names: ParameterNames) -> Iterator[Verdict]:
    """The same for a loss that had no backward pass."""
    what = "a loss" if loss.is_scalar else "a value that the program tested"
    for _, verdict in _by_line(loss.origins, f", and that reached {what}", names):
        message = f"{verdict.message} No backward pass followed."
        yield replace(verdict, message=message, node=None, passes_before=loss.passes_before)


def of_refusal(
    call: CallRaised, origins: list[Origin], passes_before: int, names: ParameterNames
) -> Iterator[Verdict]:
    """The same for a call that raised because it was given a NaN or an infinity."""
    outcome = f", and {call.op.name} at {place(call.stack)} refused it with {call.error}"
    for _, verdict in _by_line(sorted(origins, key=attrgetter("order")), outcome, names):
        yield replace(verdict, kind="raises", node=None, passes_before=passes_before)


def of_step(origins: list[Origin], passes_before: int, names: ParameterNames) -> Iterator[Verdict]:
    """The same for gradients that the program made non-finite after their pass."""
    outcome = ", and that reached a gradient which the optimizer was about to apply"
    for _, verdict in _by_line(sorted(origins, key=attrgetter("order")), outcome, names):
        yield replace(verdict, node=None, passes_before=passes_before)


def _by_line(
    culprits: list[Origin], outcome: str, names: ParameterNames
) -> Iterator[tuple[list[Origin], Verdict]]:
    """The origins on each line, with a verdict on the first of them."""
    by_line: dict[object, list[Origin]] = {}
    for origin in culprits:
        line = line_of(origin.stack)
        by_line.setdefault(line and (line.filename, line.lineno), []).append(origin)
    ambiguous = [found[0] for found in by_line.values() if any(it.ambiguous for it in found)]
    for origins in by_line.values():
        origin, node = origins[0], origins[0].node
        rivals = [it for it in ambiguous if it is not origin] * all(it.ambiguous for it in origins)
        message = f"{_event(origin, names)} ({_figures(origin.elements)}){outcome}."
        verdict = Verdict(
            "nonfinite",
            sentence(message) + _samples(origin) + _repeats(origin) + _doubt(rivals),
            resolve(origin.stack),
            hint="" if origin.kind == "earlier" and origin.is_in_batch else origin.hint,
            samples=(origin.samples or (origin.cause or origin).samples),
            phase=origin.phase,
            node_name=node.name if node else origin.op.name,
            layer=node.layer if node else "",
            node=node and node.reference(),
            in_compiled_code=origin.op == COMPILED_REGION or bool(node and node.compiled),
        )
        yield origins, verdict


def _samples(origin: Origin) -> str:
    origin = origin if origin.rows else origin.cause or origin
    if origin.samples:
        return f" It came from {_numbered('sample', origin.samples)} of the dataset."
    where = origin.variable or (origin.is_in_batch and "the batch")
    return f" It came from {_numbered('row', origin.rows)} of {where}." if where else ""


def _numbered(noun: str, numbers: Sequence[int]) -> str:
    more = [f"{len(numbers) - _MOST_NUMBERS:,} more"] * (len(numbers) > _MOST_NUMBERS)
    return f"{noun}{'s' * (len(numbers) > 1)} {listed([*map(str, numbers[:_MOST_NUMBERS]), *more])}"


def _repeats(origin: Origin) -> str:
    count = origin.tally.count
    return f" The op did so {count:,} times in this forward pass." if count > 1 else ""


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
        parts.append(f"{bad.how_many:,} of {bad.size:,} elements")
    if bad.size > 1 and bad.first:
        parts.append(f"first at {list(bad.first)}")
    inputs = {name: value for name, value in bad.inputs.items() if name != "out"}
    for name, value in (inputs or bad.inputs).items():
        label = "result" if name == "out" else "input" if [*inputs] == ["x"] else f"{name} ="
        parts.append(f"{label} {value:.6g}")
    if bad.gradient is not None:
        parts.append(f"gradient {bad.gradient:.6g}")
    if bad.dtype in ("float16", "bfloat16"):
        parts.append(f"in {bad.dtype}")
    return ", ".join(parts) or "1 element"
