"""Tells why a PyTorch node failed."""

import itertools
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from sot_notebook.diagnosis import Failure, GradNode
from sot_notebook.diagnosis.events import Tensor, reachable
from sot_notebook.producers.autograd.nodes import Node, graph, sender_of
from sot_notebook.producers.torch.backward import saved
from sot_notebook.producers.torch.backward.reader import Native, TorchReader
from sot_notebook.support.errors import describe_error
from sot_notebook.support.frames import RawStack, traceback_stack

ENTRY = "_engine_run_backward"
STALE = "modified by an inplace operation"
FREED = "through the graph a second time"


def explain(
    reader: TorchReader,
    node: Node,
    native: Native | None,
    in_hook: bool,
    error: BaseException,
    roots: Sequence[GradNode],
    entered: Sequence[GradNode] = (),
) -> Failure:
    text = message(error)
    failure = Failure(
        node,
        "hook"
        if in_hook
        else "accumulation"
        if node.leaf
        else "PyLayer"
        if node.custom
        else "derivative",
        describe_error(error),
        raised_in(error),
        _mismatch(text),
        sender_of(node, roots, entered),
    )
    if FREED in text and not in_hook:
        return replace(failure, phase="freed", freed=node.freed_by)
    if STALE not in text or in_hook:
        return failure
    name = saved.spoiled(native, STALE) if native is not None else None
    tensors = saved.tensors(native) if name else {}
    # PyTorch names a list of saved tensors as a whole: take the one that was seen to be written.
    candidates = [(key, t) for key, t in tensors.items() if key.partition("[")[0] == name]
    candidates.sort(key=lambda item: (reader.last_write(item[1]) is None, -item[1]._version))
    if not candidates:
        return replace(failure, phase="stale")
    name, tensor = candidates[0]
    write, parameter = reader.last_write(tensor), _parameter(reader, tensor, roots)
    return replace(failure, phase="stale", stale=name, write=write, parameter=parameter)


def next_to_run(
    natives: Mapping[Node, Native], done: Container[Node], results: Sequence[Node]
) -> Node | None:
    """The node that the engine had taken up, when a hook failed before any of ours ran.

    Of the nodes that have all their gradients, the engine takes the newest.
    """
    wanted = [node for node in natives if node not in done]
    if results:
        wanted = [node for node in wanted if not set(results).isdisjoint(reachable([node]))]
    waiting = {following for node in wanted for following in node.next}
    ready = [node for node in wanted if node not in waiting]

    def priority(node: Node) -> tuple[int, bool]:
        native = natives[node]
        return native._sequence_nr(), node.leaf is not None and bool(
            native.variable._backward_hooks
        )

    return max(ready, key=priority, default=None)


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


def _parameter(reader: TorchReader, tensor: Tensor, roots: Sequence[GradNode]) -> Node | None:
    """The parameter whose memory `tensor` shares: a layer saves a transposed view of its weight."""
    for node in graph(roots):
        held = node.leaf() if node.leaf else None
        if held is None or not reader.is_readable(held):
            continue
        if held.untyped_storage() is tensor.untyped_storage():
            return node
    return None
