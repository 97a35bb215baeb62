"""Reads a failed backward pass that nobody observed, from the graph that its traceback holds."""

import gc
import re
from collections import OrderedDict
from collections.abc import Sequence
from types import CodeType, FrameType, FunctionType, MethodType

import torch

from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.events import GraphNode, PassRecord, Tensor, reachable
from sot_notebook.producers.post_mortem import diagnose, remembered, unidentified_node
from sot_notebook.producers.torch.backward.failures import (
    ENTRY,
    FREED,
    STALE,
    explain,
    message,
    named_node,
    raised_in,
)
from sot_notebook.producers.torch.backward.reader import Native, TorchReader, following, grad_fn
from sot_notebook.support.frames import RawStack, parse_traceback, traceback_frames, traceback_stack
from sot_notebook.support.graphs import breadth_first
from sot_notebook.trace.backward import Diagnosis

_WARNING = re.compile(r"Error detected in (?:\S*::)?(\w+)\. ")


def post_mortem(error: BaseException | None, diagnoser: Diagnoser) -> Diagnosis | None:
    """Diagnose `error`, if a backward pass raised it."""
    frames = traceback_frames(error) if isinstance(error, Exception) else []
    entries = [depth for depth, frame in enumerate(frames) if frame.f_code.co_name == ENTRY]
    if error is None or not entries:
        return None
    reader = TorchReader()
    failed = remembered(error, reader) or _read(reader, error, frames[entries[-1] :])
    return diagnose(diagnoser, reader, failed, error)


def _read(reader: TorchReader, error: BaseException, frames: Sequence[FrameType]) -> PassRecord:
    """`frames` are the engine's entry, and those that it called."""
    outputs = [it for it in frames[0].f_locals.get("t_outputs", ()) if isinstance(it, torch.Tensor)]
    starts = [*filter(None, map(grad_fn, outputs))]
    natives, raised, text = breadth_first(starts, following), raised_in(error), message(error)
    for native in natives:
        node = reader.mirrored(native)
        node.stack = [] if node.parameter else _anomaly_stack(native)
    roots = [*map(reader.mirrored, starts)]
    failed = PassRecord(1, traceback_stack(error)[len(raised) :], roots, was_observed=False)
    named, warned = named_node(natives, error), _warned_of(natives, frames[0])
    in_hook = named is None and (bool(raised) or "hook" in text)
    if named is not None and (named in warned or not warned):
        suspects = [named]
    else:
        by_name = [it for it in natives if re.search(rf"\b{it.name()}'? returned", text)]
        suspects = warned or (natives if in_hook else by_name)
    if len(suspects) > 1 and in_hook:
        suspects = _with_the_hook(suspects, frames[1:])
    native = suspects[0] if len(suspects) == 1 else None
    if suspects or in_hook or FREED in text or STALE in text:
        node = _one_like(reader, suspects) if native is None else reader.mirrored(native)
        failed.failure = explain(reader, node, native, in_hook, error, roots)
        # A node runs only after all those that send it a gradient.
        failed.gradients = dict.fromkeys(_before(node, roots))
    return failed


def _anomaly_stack(native: Native) -> RawStack:
    """The forward stack that `set_detect_anomaly(True)` leaves on each node."""
    return parse_traceback("".join(native.metadata.get("traceback_", ())))


def _warned_of(natives: Sequence[Native], entry: FrameType) -> list[Native]:
    """The nodes that fit a warning of anomaly mode's. Python keeps the text of those it shows."""
    texts = (key[0] for key in entry.f_globals.get("__warningregistry__", ()) if type(key) is tuple)
    warnings = [(found[1], text) for text in texts if (found := _WARNING.match(text))]
    return [
        native
        for native in natives
        if (stack := "".join(native.metadata.get("traceback_", ())))
        and any(native.name().endswith(name) and stack in text for name, text in warnings)
    ]


def _with_the_hook(natives: Sequence[Native], frames: Sequence[FrameType]) -> list[Native]:
    """The nodes whose hook may be the one that ran in the first of `frames`."""
    if not frames:
        return list(natives)
    holders = _tensors_with_hook(frames[0].f_code)
    if holders is None:
        return list(natives)
    nodes, leaves = {grad_fn(tensor) for tensor in holders}, set(map(id, holders))
    found = [it for it in natives if it in nodes or id(getattr(it, "variable", None)) in leaves]
    return found or list(natives)


def _tensors_with_hook(code: CodeType) -> list[Tensor] | None:
    """None if a tensor that had such a hook has gone, and only its node has the hook now."""
    everything = gc.get_objects()
    tables = {
        id(table)
        for table in everything
        if type(table) is OrderedDict and any(_code_of(hook) is code for hook in table.values())
    }
    with torch._C.DisableTorchFunction():
        tensors = [it for it in everything if issubclass(type(it), torch.Tensor)]
        holders = [tensor for tensor in tensors if id(tensor._backward_hooks) in tables]
    return holders if len(holders) == len(tables) else None


def _code_of(hook: object) -> CodeType | None:
    function = hook.__func__ if type(hook) is MethodType else hook
    return function.__code__ if type(function) is FunctionType else None


def _one_like(reader: TorchReader, suspects: Sequence[Native]) -> GraphNode:
    """A loop makes many nodes on one line. That line is known even if the node is not."""
    calls = {(it.name(), "".join(it.metadata.get("traceback_", ()))) for it in suspects}
    node = reader.mirrored(suspects[0]) if len(calls) == 1 else None
    if node is None or not node.stack:
        return unidentified_node()
    return GraphNode(node.name, node.op, node.stack, custom=node.custom)


def _before(failed: GraphNode, roots: Sequence[GraphNode]) -> list[GraphNode]:
    senders: dict[GraphNode, list[GraphNode]] = {}
    for node in reachable(roots):
        for target in node.next:
            senders.setdefault(target, []).append(node)
    return breadth_first([failed], lambda node: senders.get(node, ()))[:0:-1]
