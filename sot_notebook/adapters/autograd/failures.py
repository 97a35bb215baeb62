"""Describes the exception that left a backward pass, at the time or afterwards."""

import itertools
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Literal, TypeAlias

from sot_notebook.adapters.autograd.nodes import graph
from sot_notebook.adapters.autograd.reader import Reader
from sot_notebook.diagnosis import Diagnoser, Failure, GradNode
from sot_notebook.diagnosis.names import running_frames
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.stacks import RawStack, Site

Producer: TypeAlias = Literal["paddle", "torch"]

_LONGEST_TEXT = 200


@dataclass(frozen=True, slots=True)
class Remains:
    """Enough for a post-mortem. It holds no tensor and no frame."""

    failure: Failure
    roots: Sequence[GradNode]
    stack: RawStack
    """Of the backward call."""
    ran: Sequence[GradNode] = ()


# Exceptions cannot be held weakly, and holding one would keep its frames' tensors alive.
_last: tuple[tuple[Producer, int, str], Remains] | None = None


def remember(error: BaseException, producer: Producer, record: PassRecord) -> None:
    global _last
    assert record.failure is not None
    remains = Remains(record.failure, record.roots, record.stack, [*record.gradients])
    _last = (producer, id(error), describe(error)), remains


def recorded(error: BaseException, producer: Producer) -> Remains | None:
    """What was observed of the pass that raised `error`, if that was the last to fail."""
    return _last[1] if _last and _last[0] == (producer, id(error), describe(error)) else None


def diagnose(
    producer: Producer,
    environment: str,
    reader: Reader,
    error: BaseException,
    remains: Remains,
) -> Diagnosis:
    diagnoser = Diagnoser(producer, environment)
    missing = "Gradients" if remains.failure.node.stack else "Forward lines and gradients"
    diagnoser.note(
        f"{missing} were not observed: run the forward and the backward pass in one cell under "
        "%%backward_debug to see them."
    )
    monitor = diagnoser.monitor(reader)
    backward = monitor.backward_from(remains.roots or [remains.failure.node], remains.stack)
    for node in remains.ran:
        backward.ran(node)
    monitor.finished(backward, remains.failure, frames=[*running_frames(), *frames_of(error)])
    return diagnoser.finish("post-mortem", remains.failure.error)


def describe(error: BaseException) -> str:
    """What repr() gives, cut short, and without calling one that the user wrote."""
    shown = (_short(arg) if type(arg) in (str, int, float) else "..." for arg in error.args)
    return f"{type(error).__name__}({', '.join(shown)})"


def _short(value: str | float) -> str:
    if isinstance(value, str):
        line = value.strip().partition("\n")[0]
        value = line if len(line) <= _LONGEST_TEXT else line[:_LONGEST_TEXT] + "..."
    return repr(value)


def frames_of(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def sites_of(error: BaseException) -> RawStack:
    """The frames that `error` has left so far, innermost first."""
    sites, entry = [], error.__traceback__
    while entry is not None:
        sites.append((entry.tb_frame.f_code, entry.tb_lasti))
        entry = entry.tb_next
    return sites[::-1]


def site_at(filename: str, lineno: int, function: str) -> Site:
    """A site for a line that is known only from text."""
    blank = (lambda: None).__code__
    return blank.replace(co_filename=filename, co_firstlineno=lineno, co_name=function), 0


def sender_of(
    node: GradNode, roots: Sequence[GradNode], entered: Sequence[GradNode]
) -> GradNode | None:
    """The last node to send `node` a gradient, or else the nearest that could have."""
    candidates = itertools.chain(reversed(entered), graph(roots))
    return next((other for other in candidates if node in other.next), None)
