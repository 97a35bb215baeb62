"""The text form of a diagnosis: each finding, with the forward lines behind it."""

from collections.abc import Iterator

from sot_notebook.support.words import counted
from sot_notebook.trace.backward import Diagnosis, Finding
from sot_notebook.trace.location import Location
from sot_notebook.widgets.text.layout import (
    WIDTH,
    clipped,
    display_width,
    footer,
    headline,
    limited,
    place,
    wrapped,
)

_MAX_FRAMES = 6
_MAX_NAMES = 5


def diagnosis_lines(run: Diagnosis) -> Iterator[str]:
    passes = counted(run.pass_count, "backward pass", "backward passes")
    if run.findings:
        yield from limited(run.findings, lambda found: _finding(found, run.pass_count), "findings")
        verdict = counted(len(run.findings), "finding") + f" in {passes}" * bool(run.pass_count)
    elif not run.pass_count:
        verdict = "no backward pass was seen"
    else:
        # An error or a note may mean that something went unobserved.
        verdict = f"{'no finding' if run.error or run.notes else 'nothing wrong'} in {passes}"
    yield headline(run.title, verdict, run.producer, run.environment)
    explained = any(finding.kind == "raises" for finding in run.findings)
    yield from footer(run.notes, None if explained else run.error)


def _finding(finding: Finding, pass_count: int) -> Iterator[str]:
    yield from wrapped(finding.message, 0)
    yield from _stack(finding)
    if finding.write:
        yield f"  Overwritten at {place(finding.write)}"
    if finding.freed:
        yield f"  Freed at {place(finding.freed)}"
    sentences = []
    if finding.layer:
        sentences.append(f"Layer: {finding.layer}.")
    if finding.pass_number and pass_count > 1:
        sentences.append(f"First in backward pass {finding.pass_number:,}.")
    if finding.reached:
        lead = "No gradient reached" if finding.kind == "nograd" else "It reached"
        sentences.append(f"{lead}: {_names(finding.reached)}.")
    yield from wrapped(" ".join([*sentences, finding.hint]), 2)


def _names(names: tuple[str, ...]) -> str:
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _stack(finding: Finding) -> Iterator[str]:
    """The user's frames and the innermost library frame, with the origin underlined."""
    frames = [frame for frame in finding.stack[:-1] if not frame.library] + [*finding.stack[-1:]]
    if finding.origin and finding.origin not in frames:
        frames.append(finding.origin)
    if not frames:
        yield "  The forward line was not observed."
        return
    hidden = max(len(frames) - _MAX_FRAMES, 0)
    del frames[1 : 1 + hidden]
    width = max(display_width(_frame_label(frame)) for frame in frames) + 2
    marked = max((n for n, frame in enumerate(frames) if frame == finding.origin), default=None)
    for index, frame in enumerate(frames):
        label = _frame_label(frame)
        yield f"  {label}{' ' * (width - display_width(label))}{clipped(frame.line)}"
        if index == marked and frame.columns and frame.columns[0] < WIDTH:
            start, end = frame.columns
            margin = " " * (2 + width + display_width(frame.line[:start]))
            yield margin + "^" * display_width(frame.line[start : min(end, WIDTH)])
        if index == 0 and hidden:
            yield f"  ... {counted(hidden, 'more frame')}"


def _frame_label(frame: Location) -> str:
    return f"{frame}, in {frame.function}" if frame.function else str(frame)
