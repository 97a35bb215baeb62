"""Runs a compiled graph on fake tensors, which have shapes and history but no values.

That shows which op saves, writes or detaches what. It needs no input to have been kept, takes no
memory, and can change nothing of the program's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from sot_notebook.diagnosis.events import GraphCut, GraphNode, OpRan, Tensor
from sot_notebook.producers.autograd.arguments import OpCall, substituted, tensors_in, traits_of
from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.producers.torch.backward.graph_runs import Autocasts, GraphRun, is_repeatable
from sot_notebook.producers.torch.backward.reader import OPS, TorchReader
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.frames import RawStack
from sot_notebook.support.patches import Function

_DETACHES = ("detach", "_get_data_attr")
_CONSTRUCTORS = ("tensor", "as_tensor", "new_tensor")


class _Blank(NamedTuple):
    """A tensor without its values."""

    shape: Sequence[int]
    stride: Sequence[int]
    dtype: Any
    device: Any
    requires_grad: bool
    is_leaf: bool

    @classmethod
    def of(cls, it: Tensor) -> "_Blank":
        return cls(it.shape, it.stride(), it.dtype, it.device, it.requires_grad, it.is_leaf)

    def fake(self) -> Tensor:
        tensor = torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=self.device)
        tensor.requires_grad_(self.requires_grad)
        return tensor if self.is_leaf else tensor.clone()


class Step(NamedTuple):
    """One op of a dry run. Tensors are given by their storages."""

    site: CallSite
    nodes: Sequence[GraphNode]
    used: Sequence[object]
    """Its inputs and its outputs."""
    saved: Sequence[object]
    written: Sequence[object]


@dataclass(slots=True)
class DryRun:
    """The fake inputs and outputs of a graph, and the steps between them."""

    inputs: list[Tensor]
    outputs: list[Tensor] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


class GraphOutline:
    """All that a dry run needs of one call of a graph. It is made just before that call."""

    def __init__(self, graph: Any, site: CallSite, args: Sequence[object]) -> None:
        self.site = site
        self._graph = graph
        self._args = substituted(list(args), torch.Tensor, _Blank.of)
        self._autocasts = Autocasts(tensors_in(args, torch.Tensor))
        self._grad_enabled = torch.is_grad_enabled()

    def run(
        self,
        reader: TorchReader,
        starting: Callable[[list[Tensor]], None] = lambda _: None,
        emit: Callable[[object], None] = lambda _: None,
        no_grad_at: RawStack | None = None,
    ) -> DryRun | None:
        """`starting` is given the fake inputs, and `emit` the events. None if it cannot be run."""
        # The program's own dispatch mode is off while we work, and with it any other.
        if not is_repeatable(self._graph) or torch._C._len_torch_dispatch_stack():
            return None
        guard = FaultGuard(str, expected=(RuntimeError,))
        with (
            guard,
            self._autocasts.restored(),
            torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True),
        ):
            with torch.enable_grad():
                args = substituted(self._args, _Blank, _Blank.fake)
            found = DryRun([*tensors_in(args, torch.Tensor)])
            for tensor in found.inputs:
                reader.node(tensor)  # Or the first op to use it would be taken to have made it.
            starting(found.inputs)
            run = _FakeRun(self._graph, self.site.stack, reader, found, emit, no_grad_at or [])
            hooks = torch.autograd.graph.saved_tensors_hooks(run.save, lambda _: None)
            with torch.set_grad_enabled(self._grad_enabled), hooks:
                found.outputs += tensors_in(run.run(*args), torch.Tensor)
        return None if guard.has_failed else found


class _FakeRun(GraphRun):
    """Notes each op as a `Step`, and reports it as the function mode would."""

    def __init__(
        self,
        graph: Any,
        called_at: RawStack,
        reader: TorchReader,
        found: DryRun,
        emit: Callable[[object], None],
        no_grad_at: RawStack,
    ) -> None:
        super().__init__(graph, called_at)
        self._reader, self._steps, self._emit = reader, found.steps, emit
        self._no_grad_at = no_grad_at
        self._saved: list[Tensor] = []

    def save(self, tensor: Tensor) -> None:
        self._saved.append(tensor)

    def run_op(self, name: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        result, stack = function(*args, **kwargs), self.site.stack
        call = OpCall(traits_of(name, OPS), function, args, kwargs)
        inputs, written = call.operands(torch.Tensor), [*tensors_in(call.written, torch.Tensor)]
        given = {id(value) for value in inputs.values()}
        outputs = written or [it for it in tensors_in(result, torch.Tensor) if id(it) not in given]
        nodes = self._reader.new_nodes(outputs, inputs, self.site)
        used = [*tensors_in([*inputs.values()], torch.Tensor), *outputs]
        self._steps.append(Step(self.site, nodes, *map(_storages, (used, self._saved, written))))
        self._saved.clear()
        if name == "_set_grad_enabled":
            self._no_grad_at = stack
        elif name in _DETACHES or (name in _CONSTRUCTORS and not nodes):
            sources = tensors_in(args[name == "new_tensor" :], torch.Tensor)
            for source in (it for it in sources if outputs and it.is_floating_point()):
                self._emit(
                    GraphCut(source, "detach" if name in _DETACHES else "copy", stack, result)
                )
        elif outputs:
            off = None if torch.is_grad_enabled() else self._no_grad_at
            op, layer = call.traits.op, self.site.layer
            self._emit(OpRan(op, stack, inputs, outputs, nodes, None, off, layer))
        return result


def _storages(tensors: Sequence[Tensor]) -> list[object]:
    return [tensor.untyped_storage() for tensor in tensors]
