"""Diagnoses a failed backward pass after the fact, from whatever is left of it."""

from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.events import GraphNode, PassRecord
from sot_notebook.diagnosis.ops import NO_OP
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.errors import describe_error
from sot_notebook.support.frames import traceback_frames
from sot_notebook.trace.backward import Diagnosis

_KEEPS_LINES = {
    "torch": "torch.autograd.set_detect_anomaly(True)",
    "paddle": 'paddle.set_flags({"FLAGS_call_stack_level": 3})',
}

# Exceptions cannot be held weakly, and holding one would keep its frames' tensors alive.
_last_failed: dict[tuple[type, int, str], PassRecord] = {}


def remember(error: BaseException, reader: TensorReader, failed: PassRecord) -> None:
    """Keep an observed pass that raised `error`, in place of any earlier one."""
    _last_failed.clear()
    _last_failed[type(reader), id(error), describe_error(error)] = failed


def remembered(error: BaseException, reader: TensorReader) -> PassRecord | None:
    return _last_failed.get((type(reader), id(error), describe_error(error)))


def unidentified_node() -> GraphNode:
    """Stands for the node that failed, when nothing shows which one that was."""
    return GraphNode("an unidentified node", NO_OP, [])


def diagnose(
    diagnoser: Diagnoser, reader: TensorReader, failed: PassRecord, error: BaseException | None
) -> Diagnosis:
    """Report `failed` as a pass of its own. The frames of `error` help to name parameters."""
    failure = failed.failure
    if not failed.was_observed:
        diagnoser.note(_unobserved(diagnoser, bool(failure and _has_line(failure.node, failed))))
    if failure is None:
        return diagnoser.finish("post-mortem", describe_error(error) if error else None)
    monitor = diagnoser.monitor(reader)
    monitor.names.finished_frames = traceback_frames(error) if error else []
    backward = monitor.start_pass(failed.stack, failed.roots or [failure.node])
    backward.record.gradients |= failed.gradients
    backward.record.was_observed = failed.was_observed
    backward.finish(failure)
    return diagnoser.finish("post-mortem", failure.error)


def _has_line(node: GraphNode, failed: PassRecord) -> bool:
    """Whether a node has a forward line. A parameter takes that of a node that sent to it."""
    return bool(node.stack or (node.parameter and any(it.stack for it in failed.gradients)))


def _unobserved(diagnoser: Diagnoser, has_line: bool) -> str:
    remedy = "to see them, run the code again after %backward_debug --watch."
    if has_line:
        return f"Gradients were not observed: {remedy}"
    setting = _KEEPS_LINES.get(diagnoser.producer)
    later = f" After {setting}, the next failure has its forward line here too." if setting else ""
    return f"Forward lines and gradients were not observed: {remedy}{later}"
