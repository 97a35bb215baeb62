"""A verdict on a PyTorch backward failure, from the graph that its traceback still holds."""

import re
from collections.abc import Sequence

import torch

from sot_notebook.diagnosis import Diagnoser
from sot_notebook.producers.autograd import postmortem
from sot_notebook.producers.autograd.nodes import behind, unidentified
from sot_notebook.producers.autograd.postmortem import Remains
from sot_notebook.producers.torch.backward import saved
from sot_notebook.producers.torch.backward.failures import (
    ENTRY,
    FREED,
    STALE,
    explain,
    message,
    raised_in,
)
from sot_notebook.producers.torch.backward.reader import Native, TorchReader, following, grad_fn
from sot_notebook.support.frames import traceback_frames, traceback_stack
from sot_notebook.trace.backward import Diagnosis


def diagnose(error: Exception, diagnoser: Diagnoser) -> Diagnosis | None:
    entries = [f for f in traceback_frames(error) if f.f_code.co_name == ENTRY]
    if not entries:
        return None
    reader, outputs = TorchReader(), entries[-1].f_locals.get("t_outputs", ())
    remains = postmortem.recorded(error, "torch") or _read(reader, outputs, error)
    return postmortem.diagnose(diagnoser, reader, error, remains)


def _read(reader: TorchReader, outputs: Sequence[object], error: Exception) -> Remains | None:
    starts = [*filter(None, (grad_fn(t) for t in outputs if isinstance(t, torch.Tensor)))]
    roots = [reader.record(native) for native in starts]
    native, raised = _failed(behind(starts, following), error), raised_in(error)
    in_hook = native is None and (bool(raised) or "hook" in message(error))
    if native is None and not in_hook and FREED not in message(error):
        return None
    node = unidentified() if native is None else reader.record(native)
    failure = explain(reader, node, native, in_hook, error, roots)
    return Remains(failure, roots, traceback_stack(error)[len(raised) :])


def _failed(natives: list[Native], error: BaseException) -> Native | None:
    """The node that failed, if the graph shows it."""
    text = message(error)
    if STALE in text:
        stale = [native for native in natives if saved.spoiled(native, STALE)]
        return max(stale, key=lambda native: native._sequence_nr(), default=None)
    if FREED in text:
        # The nodes that ran in this very pass are freed too, and look no different.
        freed = [native for native in natives if saved.spoiled(native, FREED)]
        return freed[0] if len(freed) == 1 else None
    running = (
        frame.f_locals.get("self")
        for frame in traceback_frames(error)
        if frame.f_code.co_filename == torch.autograd.function.__file__
    )
    custom = next(
        (n for n in running if isinstance(n, torch.autograd.function.BackwardCFunction)), None
    )
    named = re.search(r"[Ff]unction '?(\w+)'? returned", text)
    alike = (native for native in natives if named and native.name() == named[1])
    return custom or next(alike, None)
