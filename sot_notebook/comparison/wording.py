"""Puts a difference into words."""

import math
import re
from dataclasses import replace

from sot_notebook.comparison import distances
from sot_notebook.comparison.distances import DecodedSummary
from sot_notebook.comparison.summaries import block_span
from sot_notebook.diagnosis.ops import COMPILED_REGION
from sot_notebook.support import words
from sot_notebook.trace.comparison import Cause, Difference
from sot_notebook.trace.fingerprint import Entry, Phase
from sot_notebook.trace.location import Location

_CONCENTRATED = 0.9
"""The share of the distance that one block must hold for the difference to be laid to it."""


def share(value: float) -> str:
    """Format a ratio, like `41%`, `0.52%` or `2e-7`."""
    if value >= 0.001:
        return f"{value:.0%}" if value >= 0.0995 else f"{value * 100:.2g}%"
    return re.sub(r"e-0", "e-", f"{value:.0e}") if value else "0"


def differs(first: DecodedSummary, second: DecodedSummary) -> str:
    """Say how two tensors differ, in words that follow a tensor's name."""
    if first.size != second.size:
        return f"has shape {[*second.summary.shape]}, against {[*first.summary.shape]}"
    found, counts = (
        distances.relative_distance(first, second),
        (second.summary.nonfinite, first.summary.nonfinite),
    )
    if math.isinf(found):
        return f"has {counts[0]:,} NaN or Inf, against {counts[1]:,}"
    if not found:
        return "differs in its last bits"
    return f"differs by {share(found)}"


def differing_rows(first: DecodedSummary, second: DecodedSummary) -> str:
    """A sentence on the rows that differ, if those are few."""
    if first.size != second.size or first.blocks == 1 or not (first.norm or second.norm):
        return ""
    gaps = (first.projections - second.projections).reshape(first.blocks, -1)
    block = int(distances.by_block(first, second).argmax())
    if distances.length(gaps[block]) <= _CONCENTRATED * distances.length(gaps):
        return ""
    span, shape = block_span(second.size, block), second.summary.shape
    width = shape[-1] if len(second.axes) > 1 else 1
    start, stop = span.start // width, (span.stop - 1) // width
    noun = "row" if width > 1 else "element"
    rows = f"{noun} {start:,}" if start == stop else f"{noun}s {start:,} to {stop:,}"
    return f"The difference is within {rows} of {second.size // width:,}."


def difference(
    phase: Phase,
    step: int,
    clause: str,
    cause: Cause,
    *explanation: str,
    first: Entry,
    second: Entry,
) -> Difference:
    """Make a `Difference` that points at one entry of each run."""
    layer = second.layer or (first.layer if second.op == COMPILED_REGION.name else "")
    found = at_lines(phase, step, clause, cause, *explanation, layer=layer, op=second.op)
    return replace(
        found,
        origin=second.origin,
        other_origin=first.origin,
        inside=_inside(second),
        other_inside=_inside(first),
    )


def at_lines(
    phase: Phase,
    step: int,
    clause: str,
    cause: Cause,
    *explanation: str,
    layer: str = "",
    op: str = "",
    lines: tuple[Location | None, Location | None] = (None, None),
) -> Difference:
    """Make a `Difference` that points at one line of each run."""
    message = (
        f"The runs part in step {step:,}, {phase}{f', at {layer}' if layer else ''}: {clause}."
    )
    sentences = " ".join(filter(None, explanation))
    return Difference(phase, step, layer, op, message, lines[1], lines[0], cause, sentences)


def noun(entry: Entry) -> str:
    """What to call a forward tensor or a parameter."""
    if entry.kind == "result":
        return "the compiled region" if entry.op == COMPILED_REGION.name else entry.op
    kind = {"data": "the data", "input": "an input"}.get(entry.kind, "a parameter")
    return entry.name or f"{kind} of shape {[*entry.summary.shape]}"


def listed(entries: list[Entry]) -> str:
    """The entries' distinct names as a list in words, cut short if it is long."""
    names = [*dict.fromkeys(map(noun, entries))]
    names = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"]
    return words.listed(names)


def _inside(entry: Entry) -> Location | None:
    return entry.stack[-1] if entry.stack and entry.stack[-1].library else None
