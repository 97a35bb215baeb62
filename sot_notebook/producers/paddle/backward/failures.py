"""Tells which Paddle node failed, and why."""

from dataclasses import replace

from sot_notebook.diagnosis import Failure, GradNode
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.vocabulary import PRODUCTS
from sot_notebook.producers.autograd.nodes import Node, graph, sender_of, unidentified
from sot_notebook.producers.autograd.passes import Running
from sot_notebook.producers.paddle.backward import errors
from sot_notebook.producers.paddle.backward.entries import Entry
from sot_notebook.producers.paddle.backward.reader import PaddleReader, address
from sot_notebook.support.frames import RawStack


def explain(
    reader: PaddleReader, running: Running, error: Exception, reshaped: Node | None
) -> Failure:
    """`reshaped` is a node whose gradient a hook gave another shape."""
    node = _failed(reader, running, errors.text_of(error))
    failure = errors.failure_at(node, error)
    if reshaped is not None and failure.phase in ("derivative", "accumulation"):
        failure = replace(failure, node=reshaped, phase="hook", mismatch="shape")
    failure = replace(failure, sender=sender_of(failure.node, running.roots, [*running.entered]))
    entry = reader.entries.of(node)
    name = next(entry.overwritten(), None) if entry and failure.phase == "stale" else None
    if entry is None or name is None:
        return failure
    tensor = entry.operands[name]
    write, parameter = reader.last_write(tensor), _parameter(reader, node, tensor)
    return replace(failure, stale=name, write=write, parameter=parameter)


def updated_unnoticed(reader: PaddleReader, entry: Entry) -> RawStack | None:
    """The write that changed a factor of a product and, as optimizers do, kept its version."""
    if entry.node.op not in PRODUCTS and entry.node.op != "multiply":
        return None
    for name, version in entry.versions.items():
        tensor = entry.operands[name]
        write = reader.write_to(tensor)
        unnoticed = write and write.number > entry.made_at and write.version == version
        if write and unnoticed and _parameter(reader, entry.node, tensor):
            return write.stack
    return None


def _failed(reader: PaddleReader, running: Running, text: str) -> Node:
    nodes = graph(running.roots)
    waiting = [node for node in nodes if node not in running.entered]
    if freed := errors.freed_node(text):
        # Paddle makes this check before it runs any hook.
        alike = [node for node in waiting if node.name == freed]
        known = [node for node in alike if node.freed_by or not node.stack]
        return next(iter(known), Node(freed, "", []))
    # A node's hooks run first, so it is the last to be entered, unless it has no hook of ours.
    last = running.node if running.stage != "between" else None
    next_up = {following for node in running.entered for following in node.next}
    silent = [node for node in waiting if node in next_up and not _is_tapped(reader, node)]
    silent = [node for node in silent if running.entered.keys().isdisjoint(node.next)]
    suspects = [last, *silent] if last else silent
    if errors.STALE in text:
        entries = filter(None, map(reader.entries.of, suspects))
        suspects = [entry.node for entry in entries if any(entry.overwritten())][:1] or suspects
    if errors.flattened(text):
        # An older hook, which we could not wrap, runs before ours.
        next_leaves = [node for node in waiting if node.leaf and node in next_up]
        suspects = [*silent, *next_leaves]
    same_call = len({id(node.stack) for node in suspects}) == 1 and suspects[0].stack
    return suspects[0] if len(suspects) == 1 or same_call else unidentified()


def _is_tapped(reader: PaddleReader, node: Node) -> bool:
    entry = reader.entries.of(node)
    return entry is not None and bool(entry.tapped)


def _parameter(reader: PaddleReader, node: Node, tensor: Tensor) -> GradNode | None:
    for following in node.next:
        held = following.leaf() if following.leaf else None
        if held is not None and reader.is_readable(held) and address(held) == address(tensor):
            return following
    return None
