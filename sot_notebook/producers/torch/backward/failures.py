"""Tells which PyTorch node failed, and why."""

import itertools
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch

from sot_notebook.diagnosis.events import GraphNode, NodeFailure, Tensor, reachable
from sot_notebook.producers.autograd.passes import Stage
from sot_notebook.producers.torch.backward import saved, values
from sot_notebook.producers.torch.backward.reader import Native, TorchReader
from sot_notebook.support.errors import describe_error
from sot_notebook.support.frames import RawStack, traceback_frames, traceback_stack

ENTRY = "_engine_run_backward"
STALE = "modified by an inplace operation"
FREED = "through the graph a second time"


def explain(
    reader: TorchReader,
    node: GraphNode,
    native: Native | None,
    in_hook: bool,
    error: BaseException,
    roots: Sequence[GraphNode],
) -> NodeFailure:
    """`native` is PyTorch's own node for `node`, if it is known."""
    text = message(error)
    kind: Any = "accumulation" if node.parameter else "PyLayer" if node.custom else "derivative"
    kind = "hook" if in_hook else kind
    failure = NodeFailure(node, kind, describe_error(error), raised_in(error), _mismatch(text))
    if FREED in text and not in_hook:
        return failure._replace(phase="freed", freed=node.freed_by)
    if STALE not in text or in_hook:
        return failure
    name = saved.refused(native, STALE) if native is not None else None
    tensors = saved.tensors(native) if name else {}
    # PyTorch names a list of saved tensors as a whole: take the one that was seen to be written.
    candidates = [(key, t) for key, t in tensors.items() if key.partition("[")[0] == name]
    candidates = [(key, t) for key, t in candidates if values.is_dense(values.local(t))]
    candidates.sort(key=lambda item: (reader.last_write(item[1]) is None, -item[1]._version))
    if not candidates:
        return failure._replace(phase="stale")
    name, tensor = candidates[0]
    write, parameter = reader.last_write(tensor), _parameter(reader, tensor, roots)
    return failure._replace(phase="stale", stale_name=name, write=write, stale_parameter=parameter)


def next_to_run(
    natives: Mapping[GraphNode, Native], done: Container[GraphNode], results: Sequence[GraphNode]
) -> GraphNode | None:
    """The node that the engine had taken up, when a hook failed before any of ours ran.

    Of the nodes that have all their gradients, the engine takes the newest.
    """
    wanted = [node for node in natives if node not in done]
    if results:
        wanted = [node for node in wanted if not set(results).isdisjoint(reachable([node]))]
    waiting = {following for node in wanted for following in node.next}
    ready = [node for node in wanted if node not in waiting]

    def priority(node: GraphNode) -> tuple[int, bool]:
        native = natives[node]
        return native._sequence_nr(), node.parameter is not None and bool(
            native.variable._backward_hooks
        )

    return max(ready, key=priority, default=None)


def failed_on_device(
    natives: Mapping[GraphNode, Native], places: Iterable[tuple[GraphNode, Stage]], error: Exception
) -> tuple[GraphNode | None, Stage]:
    """The node that a device's thread never finished. Another device may be inside one still."""
    busy = [place for place in places if place[1] != "between" and place[0] in natives]
    if len(busy) > 1:
        named = named_node([natives[node] for node, _ in busy], error)
        stage = "hook" if named is None and raised_in(error) else "derivative"
        busy.sort(key=lambda place: (natives[place[0]] is not named, place[1] != stage))
    return next(iter(busy), (None, "between"))


def named_node(natives: Sequence[Native], error: BaseException) -> Native | None:
    """The node that failed, if the error or the state of the graph shows it."""
    text = message(error)
    if STALE in text:
        stale = [native for native in natives if saved.refused(native, STALE)]
        return max(stale, key=lambda native: native._sequence_nr(), default=None)
    if FREED in text:
        # The nodes that ran in this very pass are freed too, and look no different.
        freed = [native for native in natives if saved.refused(native, FREED)]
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
    alike = [native for native in natives if named and native.name() == named[1]]
    return custom or (alike[0] if len(alike) == 1 else None)


def message(error: BaseException) -> str:
    """The text of an error that PyTorch itself may have raised."""
    return str(error) if type(error) is RuntimeError else ""


def raised_in(error: BaseException) -> RawStack:
    """The frames between the engine and the `raise`."""
    return list(itertools.takewhile(lambda site: site[0].co_name != ENTRY, traceback_stack(error)))


def _mismatch(text: str) -> Literal["count", "shape", ""]:
    if "incorrect number of gradients" in text:
        return "count"
    return "shape" if "has changed the size" in text or "invalid gradient" in text else ""


def _parameter(reader: TorchReader, tensor: Tensor, roots: Sequence[GraphNode]) -> GraphNode | None:
    """The parameter whose memory `tensor` shares: a layer saves a transposed view of its weight."""
    for node in reachable(roots):
        held = node.parameter() if node.parameter else None
        if held is None or not reader.is_readable(held):
            continue
        if values.storage(held) is values.storage(tensor):
            return node
    return None
