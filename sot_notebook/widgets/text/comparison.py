"""The text forms of a fingerprint and of a comparison."""

from collections.abc import Iterator

from sot_notebook.support.words import counted
from sot_notebook.trace.comparison import ComparisonRecord
from sot_notebook.trace.fingerprint import Entry, FingerprintRecord
from sot_notebook.trace.location import Location
from sot_notebook.widgets.text.layout import clipped, footer, headline, place, wrapped


def comparison_lines(run: ComparisonRecord) -> Iterator[str]:
    yield run.message
    if (first := run.first) is not None:
        rows = [
            *_rows(run.runs[0].name, first.other_origin, first.other_inside),
            *_rows(run.runs[1].name, first.origin, first.inside),
        ]
        widths = [max(len(row[column]) for row in rows) for column in (0, 1)]
        for name, where, line in rows:
            yield f"  {name.ljust(widths[0])}  {where.ljust(widths[1])}   {line}"
        yield from wrapped(first.explanation, 2)
    yield from footer(run.notes)


def _rows(name: str, origin: Location | None, inside: Location | None) -> Iterator[tuple[str, ...]]:
    yield name, str(origin or "line not observed"), clipped(origin.line) if origin else ""
    if inside is not None:
        yield "", str(inside), clipped(inside.line)


def fingerprint_lines(run: FingerprintRecord) -> Iterator[str]:
    passes = counted(run.step_count, "backward pass", "backward passes")
    tensors = counted(len(run.entries), "tensor")
    full = len({entry.step for entry in run.entries if entry.kind == "result"})
    verdict = f"a log of {tensors} and {passes}"
    if not run.log:
        verdict = f"a fingerprint of {passes}, with {tensors} from {counted(full, 'step')} in full"
    yield headline(run.title, verdict, run.producer, run.environment)
    yield from footer(run.notes, run.error)


def entry_line(entry: Entry) -> str:
    """One tensor, in a line that can be searched."""
    summary = entry.summary
    what = " ".join(dict.fromkeys(filter(None, [entry.kind, entry.op, entry.name])))
    layout = f"{summary.dtype}{[*summary.shape]}" if summary.dtype else ""
    bad = f"{summary.nonfinite:,} NaN or Inf" if summary.nonfinite else ""
    parts = (
        f"step {entry.step}",
        what,
        layout,
        bad,
        summary.checksum,
        place(entry.origin, entry.layer),
    )
    return "  ".join(filter(None, parts))
