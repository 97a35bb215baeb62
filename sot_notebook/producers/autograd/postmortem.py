"""A verdict on a failed backward pass after the fact, from whatever is left of it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sot_notebook.diagnosis import Diagnoser, Failure, GradNode
from sot_notebook.diagnosis.names import running_frames
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.producers.autograd.reader import Reader
from sot_notebook.support.errors import describe_error
from sot_notebook.support.frames import RawStack, traceback_frames
from sot_notebook.trace.backward import Diagnosis

_UNOBSERVED = (
    "were not observed: run the forward and the backward pass in one cell under %%backward_debug "
    "to see them."
)


@dataclass(frozen=True, slots=True)
class Remains:
    """Enough for a post-mortem. It holds no tensor and no frame."""

    failure: Failure
    roots: Sequence[GradNode]
    stack: RawStack
    """Of the backward call."""
    ran: Sequence[GradNode] = ()


# Exceptions cannot be held weakly, and holding one would keep its frames' tensors alive.
_last: tuple[tuple[str, int, str], Remains] | None = None


def remember(error: BaseException, producer: str, record: PassRecord) -> None:
    global _last
    assert record.failure is not None
    remains = Remains(record.failure, record.roots, record.stack, [*record.gradients])
    _last = (producer, id(error), describe_error(error)), remains


def recorded(error: BaseException, producer: str) -> Remains | None:
    """What was observed of the pass that raised `error`, if that was the last to fail."""
    return _last[1] if _last and _last[0] == (producer, id(error), describe_error(error)) else None


def diagnose(
    diagnoser: Diagnoser, reader: Reader, error: BaseException, remains: Remains | None
) -> Diagnosis:
    """Without `remains`, nothing shows that a node failed, and there is no finding."""
    if remains is None or not remains.failure.node.stack:
        diagnoser.note(f"Forward lines and gradients {_UNOBSERVED}")
    else:
        diagnoser.note(f"Gradients {_UNOBSERVED}")
    if remains is None:
        return diagnoser.finish("post-mortem", describe_error(error))
    monitor = diagnoser.monitor(reader)
    backward = monitor.backward_from(remains.roots or [remains.failure.node], remains.stack)
    for node in remains.ran:
        backward.ran(node)
    monitor.finished(
        backward, remains.failure, frames=[*running_frames(), *traceback_frames(error)]
    )
    return diagnoser.finish("post-mortem", remains.failure.error)
