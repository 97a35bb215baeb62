"""Moves a backward error from the call of a compiled graph to the op inside that it is about."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis.events import GraphNode, NodeFailure, Tensor, reachable
from sot_notebook.producers.torch.backward import saved, values
from sot_notebook.producers.torch.backward.dry_runs import DryRun, GraphOutline, Step
from sot_notebook.producers.torch.backward.reader import Native, TorchReader, grad_fn
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import OwnReference, WeakIdentityMap

WHOLE_GRAPH = "CompiledFunctionBackward"
"""The one node that AOTAutograd makes for all the ops of a graph."""


class _Call(NamedTuple):
    """One call of a graph. It keeps no tensor and no node alive."""

    outline: GraphOutline
    storages: Sequence[OwnReference[object]]
    """Those of its inputs, and then of its outputs."""
    ports: Sequence[tuple[int, int]]
    """For each output, the id of its node and its number there."""


class CompiledFailures:
    """Remembers which call of a graph made each node, and which wrote to each storage."""

    def __init__(self, reader: TorchReader) -> None:
        self._reader = reader
        self._makers: WeakIdentityMap[tuple[_Call, int]] = WeakIdentityMap()
        self._writers: WeakIdentityMap[tuple[GraphOutline, int]] = WeakIdentityMap()

    def made(
        self,
        outline: GraphOutline,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        nodes: Sequence[GraphNode],
    ) -> None:
        readable = filter(values.is_dense, (*inputs, *outputs))
        storages = [OwnReference(tensor.untyped_storage()) for tensor in readable]
        if len(storages) == len(inputs) + len(outputs):
            ports = [(id(grad_fn(it) and self._reader.node(it)), it.output_nr) for it in outputs]
            call = _Call(outline, storages, ports)
            for position, node in enumerate(nodes):
                self._makers[node] = call, position

    def wrote(self, outline: GraphOutline, position: int, tensor: Tensor) -> None:
        """The graph has written to its input at `position`."""
        self._reader.note_write(tensor, outline.site.stack)
        self._writers[values.storage(tensor)] = outline, position

    def look_inside(
        self, failure: NodeFailure, native: Native, outputs: Collection[int]
    ) -> NodeFailure:
        """`outputs` are the numbers of the failed node's outputs that had a gradient."""
        stale = saved.tensors(native).get(failure.stale_name)
        storage = None if stale is None else values.storage(stale)
        if (maker := self._makers.get(failure.node)) is not None:
            self._move(failure, *maker, storage, outputs)
        return failure._replace(write=self._write_inside(storage, failure.write))

    def _move(
        self,
        failure: NodeFailure,
        call: _Call,
        position: int,
        stale: object,
        outputs: Collection[int],
    ) -> None:
        node, reader = failure.node, TorchReader()
        if (run := call.outline.run(reader)) is None:
            return
        ends = [reader.node(output) for output in run.outputs]
        if node.name == WHOLE_GRAPH:
            pairs = zip(ends, call.ports, strict=False)
            used = [end for end, (made_by, n) in pairs if made_by == id(node) and n in outputs]
            step = _step_behind(failure, run, [*filter(None, used)], _fake(run, call, stale))
            inner = step.nodes[0] if step else None
        else:  # The eager backend leaves each op its own node.
            inner = next(iter(_in_order_made(ends)[position:]), None)
            inner = inner if inner is not None and inner.name == node.name else None
        if inner is not None:
            node.name = f"{inner.name} in {node.name}" if node.name == WHOLE_GRAPH else node.name
            node.stack, node.layer, node.compiled = inner.stack, inner.layer, False

    def _write_inside(self, storage: object, write: RawStack | None) -> RawStack | None:
        outline, position = self._writers.get(storage) or (None, 0)
        run = outline.run(TorchReader()) if outline and write is outline.site.stack else None
        if run is None:
            return write
        target = run.inputs[position].untyped_storage()
        writes = [step.site.stack for step in run.steps if target in step.written]
        return writes[-1] if writes else write


def _step_behind(
    failure: NodeFailure, run: DryRun, ends: Sequence[GraphNode], stale: object
) -> Step | None:
    """The op at which the same pass would have failed in the uncompiled function."""
    upstream = set(reachable(ends))
    steps = [step for step in reversed(run.steps) if step.nodes and step.nodes[0] in upstream]
    if failure.phase == "stale":
        # A backend may keep an op's input in order to compute again what the op would have saved.
        found = [it for it in steps if stale in it.saved] or [
            it for it in steps if stale in it.used
        ]
    elif failure.phase == "freed":
        found = [step for step in steps if step.saved]
    elif failure.phase == "hook" and len(ends) == 1:
        found = [step for step in steps if ends[0] in step.nodes]
    else:
        found = []
    return next(iter(found), None)


def _fake(run: DryRun, call: _Call, storage: object) -> object:
    """The storage that stands for a real one in the dry run."""
    pairs = zip(call.storages, (*run.inputs, *run.outputs), strict=False)
    found = (fake for real, fake in pairs if storage is not None and real() is storage)
    return next((fake.untyped_storage() for fake in found), None)


def _in_order_made(ends: Iterable[GraphNode | None]) -> list[GraphNode]:
    """The graph's own nodes, in the order in which `new_nodes` gives them for its outputs."""
    found: dict[GraphNode, None] = {}
    for end in filter(None, ends):
        found |= dict.fromkeys(node for node in reachable([end]) if node.stack)
    return list(found)
