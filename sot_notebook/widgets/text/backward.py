"""The text form of a diagnosis: each finding, with the forward lines behind it."""

import math
import sys
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from sot_notebook.support.words import counted, listed
from sot_notebook.trace.backward import TRAINING_FAULT, WARNING_KINDS, Diagnosis, Finding, Timeline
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
from sot_notebook.widgets.text.timeline import timeline_lines

_MAX_NAMES = 5
_GAPS = ", but part of the run was not observed"


def diagnosis_lines(run: Diagnosis) -> Iterator[str]:
    passes = counted(run.pass_count, "backward pass", "backward passes")
    if run.findings or run.warnings:
        lines = partial(_finding, pass_count=run.pass_count, producer=run.producer)
        leading = [it for it in run.warnings if _led_to_nan(it, run)]
        yield from limited(leading, lines, "warnings")
        yield from limited(run.findings, lines, "findings")
        yield from limited([it for it in run.warnings if it not in leading], lines, "warnings")
        yield from _diverging_course(run)
        counts = [(len(run.findings), "finding"), (len(run.warnings), "warning")]
        verdict = listed([counted(*count) for count in counts if count[0]])
        verdict += f" in {passes}" * bool(run.pass_count)
    elif not run.pass_count:
        verdict = "no backward pass was seen" + _GAPS * run.has_gaps
    else:
        verdict = ".  ".join(filter(None, [ruled_out(run), _course(run.timeline)]))
    yield headline(run.title, verdict, run.producer, run.environment)
    explained = any(finding.kind == "raises" for finding in run.findings)
    yield from footer(run.notes, None if explained else run.error)


def ruled_out(run: Diagnosis) -> str:
    """What a run with no finding shows, and no more."""
    passes = counted(run.pass_count, "backward pass", "backward passes")
    if run.has_gaps:
        return f"no finding in {passes}{_GAPS}"
    if TRAINING_FAULT in run.looked_for and run.step_count:
        passes = counted(run.step_count, "step")
    return f"no {listed(run.looked_for, 'or') or 'finding'} in {passes}"


def _led_to_nan(warning: Finding, run: Diagnosis) -> bool:
    """Whether a warning is of a divergence that ended in a NaN, an overflow or an error."""
    later = (
        it for it in run.findings if (it.pass_number or math.inf) >= (warning.pass_number or 0)
    )
    return warning.kind == "diverging" and any(it.kind != "nograd" for it in later)


def _diverging_course(run: Diagnosis) -> Iterator[str]:
    steps = [it.pass_number for it in run.warnings if it.kind == "diverging" and it.pass_number]
    if steps and run.timeline:
        yield from timeline_lines(run.timeline, steps[0])


def _course(timeline: Timeline | None) -> str:
    """The first and last figures of a run, like `loss 2.31 -> 0.42, gradient norm 1.8 -> 0.3`."""
    curves = {"loss": timeline.loss, "gradient norm": timeline.gradient_norm} if timeline else {}
    seen = {name: [it for it in curve if it is not None] for name, curve in curves.items()}
    return ", ".join(
        f"{name} {' -> '.join(f'{figure:.3g}' for figure in curve[:1] + curve[1:][-1:])}"
        for name, curve in seen.items()
        if curve
    )


def _finding(finding: Finding, pass_count: int, producer: str) -> Iterator[str]:
    if finding.kind in WARNING_KINDS:
        # Its message names the parameters, the layer and the step.
        yield from wrapped(f"{finding.kind}: {finding.message}", 0)
        yield from _stack(finding, producer)
        yield from wrapped(finding.hint, 2)
        return
    yield from wrapped(finding.message, 0)
    yield from _stack(finding, producer)
    if finding.write:
        yield f"  Overwritten at {place(finding.write)}"
    if finding.freed:
        yield f"  Freed at {place(finding.freed)}"
    sentences = []
    if finding.layer and not finding.message.startswith(f"In {finding.layer},"):
        sentences.append(f"Layer: {finding.layer}.")
    if finding.pass_number and pass_count > 1:
        sentences.append(f"First in backward pass {finding.pass_number:,}.")
    if finding.reached:
        lead = "No gradient reached" if finding.kind == "nograd" else "It reached"
        summary = finding.reached_summary
        sentences.append(f"{lead} {summary}." if summary else f"{lead}: {_names(finding.reached)}.")
    yield from wrapped(" ".join([*sentences, finding.hint]), 2)


def _names(names: tuple[str, ...]) -> str:
    more = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def _stack(finding: Finding, producer: str) -> Iterator[str]:
    """Each of the user's lines, with the origin underlined, and the library's line at fault."""
    frames = [*finding.stack]
    if finding.origin and finding.origin not in frames:
        frames.append(finding.origin)
    if not frames:
        yield "  The forward line was not observed."
        return
    rows = list(_rows(frames, producer))
    width = max(display_width(_frame_label(row)) for row in rows if isinstance(row, Location)) + 2
    marked = max((n for n, row in enumerate(rows) if row == finding.origin), default=None)
    for index, row in enumerate(rows):
        if isinstance(row, str):
            yield f"  ... {row}"
            continue
        label = _frame_label(row)
        yield f"  {label}{' ' * (width - display_width(label))}{clipped(row.line)}"
        if index == marked and row.columns and row.columns[0] < WIDTH:
            start, end = row.columns
            margin = " " * (2 + width + display_width(row.line[:start]))
            yield margin + "^" * display_width(row.line[start : min(end, WIDTH)])


def _rows(frames: list[Location], producer: str) -> Iterator[Location | str]:
    """Frames to show, and words for those that are folded."""
    stretches = [list(group) for _, group in groupby(frames, lambda frame: frame.library)]
    shown: set[Location] = set()
    repeats = 0
    for stretch in stretches:
        is_last = stretch is stretches[-1]
        if stretch[0].library:
            # The framework's own frames only pass a call on. One is shown if there is no other.
            others = [n for n, frame in enumerate(stretch) if frame.package != producer]
            last = len(stretch) - (len(stretches) == 1)
            at_fault = (others or [last])[-1] if is_last else len(stretch)
            if not repeats and any(frame.package != producer for frame in stretch[:at_fault]):
                yield _folded(stretch[:at_fault])
            yield from stretch[at_fault : at_fault + 1]
            continue
        for frame in stretch:
            is_innermost = frame is stretch[-1] and stretch in stretches[-2:]
            if frame in shown and not is_innermost:  # Recursion: this line is above already.
                repeats += 1
                continue
            if repeats:
                yield f"{counted(repeats, 'more call')} from the lines above"
            shown.add(frame)
            repeats = 0
            yield frame


def _folded(frames: list[Location]) -> str:
    packages = [*dict.fromkeys(frame.package for frame in frames if frame.package)]
    named = [it for it in packages if it not in sys.stdlib_module_names] or packages
    return f"{counted(len(frames), 'frame')} in {listed(named) or 'libraries'}"


def _frame_label(frame: Location) -> str:
    return f"{frame}, in {frame.function}" if frame.function else str(frame)
