"""A verdict on a Paddle backward failure, from the text of its exception."""

from sot_notebook.diagnosis import Diagnoser
from sot_notebook.diagnosis.vocabulary import canonical
from sot_notebook.producers.autograd import postmortem
from sot_notebook.producers.autograd.nodes import Node, unidentified
from sot_notebook.producers.autograd.postmortem import Remains
from sot_notebook.producers.paddle.backward import errors
from sot_notebook.producers.paddle.backward.reader import PaddleReader
from sot_notebook.support.frames import traceback_frames, traceback_stack
from sot_notebook.trace.backward import Diagnosis


def diagnose(error: Exception, diagnoser: Diagnoser) -> Diagnosis | None:
    remains = postmortem.recorded(error, "paddle") or _read(error)
    if remains is None:
        return None
    return postmortem.diagnose(diagnoser, PaddleReader(), error, remains)


def _read(error: Exception) -> Remains | None:
    text, frames = errors.text_of(error), traceback_frames(error)
    if not frames or "(at " not in text:  # Paddle's C++ ends each error with its own source line.
        return None
    module = frames[-1].f_globals.get("__name__", "")
    if not module.startswith("paddle.") or frames[-1].f_code.co_name not in ("backward", "grad"):
        return None
    name = errors.named_node(text)
    node = unidentified() if name is None else Node(name, canonical(name), [])
    node.stack, node.custom = errors.forward_stack(text), "PyLayer" in node.name
    return Remains(errors.failure_at(node, error), [node], traceback_stack(error))
