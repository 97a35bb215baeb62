"""Tells which Paddle node failed, and why."""

from sot_notebook.diagnosis.events import GraphNode, NodeFailure, Tensor, reachable
from sot_notebook.diagnosis.ops import NO_OP
from sot_notebook.producers.autograd.passes import RunningPass
from sot_notebook.producers.paddle.backward import error_text
from sot_notebook.producers.paddle.backward.node_table import NodeEntry
from sot_notebook.producers.paddle.backward.reader import PaddleReader, address
from sot_notebook.producers.post_mortem import unidentified_node
from sot_notebook.support.frames import RawStack


def explain(
    reader: PaddleReader, running: RunningPass, error: Exception, reshaped: GraphNode | None
) -> NodeFailure:
    """`reshaped` is a node whose gradient a hook gave another shape."""
    node = _failed(reader, running, error_text.text_of(error))
    failure = error_text.failure_at(node, error)
    if reshaped is not None and failure.phase in ("derivative", "accumulation"):
        failure = failure._replace(node=reshaped, phase="hook", mismatch="shape")
    entry = reader.entries.of(node)
    name = next(entry.overwritten(), None) if entry and failure.phase == "stale" else None
    if entry is None or name is None:
        return failure
    tensor = entry.operands[name]
    write, parameter = reader.last_write(tensor), _parameter(reader, node, tensor)
    return failure._replace(stale_name=name, write=write, stale_parameter=parameter)


def updated_unnoticed(reader: PaddleReader, entry: NodeEntry) -> RawStack | None:
    """The write that changed a factor of a product and, as optimizers do, kept its version."""
    if "product" not in entry.node.op.roles and entry.node.op.name != "multiply":
        return None
    for name, version in entry.versions.items():
        tensor = entry.operands[name]
        write = reader.write_to(tensor)
        unnoticed = write and write.number > entry.writes_before and write.version == version
        if write and unnoticed and _parameter(reader, entry.node, tensor):
            return write.stack
    return None


def _failed(reader: PaddleReader, running: RunningPass, text: str) -> GraphNode:
    nodes = reachable(running.roots)
    waiting = [node for node in nodes if node not in running.entered]
    if freed := error_text.freed_node(text):
        # Paddle makes this check before it runs any hook.
        alike = [node for node in waiting if node.name == freed]
        known = [node for node in alike if node.freed_by or not node.stack]
        return next(iter(known), GraphNode(freed, NO_OP, []))
    # A node's hooks run first, so it is the last to be entered, unless it has no hook of ours.
    last = running.node if running.stage != "between" else None
    next_up = {following for node in running.entered for following in node.next}
    silent = [node for node in waiting if node in next_up and not _has_our_hook(reader, node)]
    silent = [node for node in silent if running.entered.keys().isdisjoint(node.next)]
    suspects = [last, *silent] if last else silent
    if error_text.STALE in text:
        entries = filter(None, map(reader.entries.of, suspects))
        suspects = [entry.node for entry in entries if any(entry.overwritten())][:1] or suspects
    if error_text.flattened(text):
        # An older hook, which we could not wrap, runs before ours.
        next_leaves = [node for node in waiting if node.parameter and node in next_up]
        suspects = [*silent, *next_leaves]
    same_call = len({id(node.stack) for node in suspects}) == 1 and suspects[0].stack
    return suspects[0] if len(suspects) == 1 or same_call else unidentified_node()


def _has_our_hook(reader: PaddleReader, node: GraphNode) -> bool:
    entry = reader.entries.of(node)
    return entry is not None and bool(entry.hooked_outputs)


def _parameter(reader: PaddleReader, node: GraphNode, tensor: Tensor) -> GraphNode | None:
    for following in node.next:
        held = following.parameter() if following.parameter else None
        if held is not None and reader.is_readable(held) and address(held) == address(tensor):
            return following
    return None
