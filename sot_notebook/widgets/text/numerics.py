"""The text form of what `amp.debugging` measured."""

import math
from collections.abc import Iterator

from sot_notebook.support.words import counted
from sot_notebook.trace.numerics import Checked, Compared, Numerics
from sot_notebook.widgets.text.layout import (
    entry,
    footer,
    headline,
    limited,
    place,
    table,
)


def numerics_lines(run: Numerics) -> Iterator[str]:
    yield headline(run.title, _verdict(run), run.producer, run.environment)
    if run.parts_at is not None:
        yield from _parting(run.comparison[run.parts_at])
    yield from limited(run.hits, _hit, "hits")
    if run.operators:
        rows = [
            [count.op, *map(str, (count.float16, count.bfloat16, count.float32, count.other))]
            for count in run.operators
        ]
        yield from table([["op", "float16", "bfloat16", "float32", "other"], *rows])
    yield from footer(run.notes)


def _verdict(run: Numerics) -> str:
    parts = []
    if run.parts_at is not None:
        differing = sum(bool(pair.verdict) for pair in run.comparison)
        parts.append(
            f"the runs part at tensor {run.parts_at + 1:,} of {len(run.comparison):,}"
            f" ({differing:,} flagged)"
        )
    elif run.comparison:
        parts.append(f"the runs agree on {counted(len(run.comparison), 'tensor')}")
    if run.hits:
        parts.append(counted(len(run.hits), "checker hit"))
    if run.operators:
        parts.append(counted(len(run.operators), "operator"))
    return ", ".join(parts) or "nothing was measured"


def _parting(pair: Compared) -> Iterator[str]:
    sides = [side for side in (pair.reference, pair.low) if side]
    seen = next((side for side in reversed(sides) if side.location), sides[-1])
    return entry("parts", place(seen.location, seen.layer), pair.verdict, *map(_figures, sides))


def _hit(checked: Checked) -> Iterator[str]:
    return entry("hit", place(checked.location, checked.layer), _figures(checked))


def _figures(checked: Checked) -> str:
    counts = (
        f"{checked.op} in {checked.dtype}: {checked.nans:,} NaN, {checked.infs:,} Inf and "
        f"{checked.zeros:,} zero of {checked.numel:,}"
    )
    if math.isnan(checked.minimum):
        return counts
    return f"{counts}; min {checked.minimum:.4g}, max {checked.maximum:.4g}"
