"""Runs a compiled graph again, op by op and on copies, so that a check can see its values."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from sot_notebook.diagnosis.events import GraphNode, Tensor
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.producers.autograd.arguments import OpCall, substituted, tensors_in, traits_of
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.autograd.passes import CAPABILITY
from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.producers.torch.backward.gradients import TorchGradients
from sot_notebook.producers.torch.backward.graph_runs import Autocasts, GraphRun, is_repeatable
from sot_notebook.producers.torch.backward.passes import TorchPasses
from sot_notebook.producers.torch.backward.reader import OPS, TorchReader
from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.patches import Function, Patches

_STATISTICS = ("running_mean_", "running_var_", "num_batches_tracked_")


class GraphCall:
    """All that is needed to repeat one call of a graph. It is made just before that call."""

    def __init__(self, graph: Any, site: CallSite, args: Sequence[object]) -> None:
        self.stack = site.stack
        self.nodes: Sequence[GraphNode] = []
        self.hooks: list[Any] = []
        self.gradients: dict[int, Tensor] = {}
        """What the running pass has sent to each of its outputs."""
        self._graph = graph
        self._args = substituted(list(args), torch.Tensor, _alias)
        self._versions = self._read_versions()
        self._random = torch.get_rng_state()
        self._devices = {tensor.device for tensor in tensors_in(self._args, torch.Tensor)}
        self._autocasts = Autocasts(tensors_in(args, torch.Tensor))

    def repeat(self, check: type, backward: bool) -> tuple[Any, Sequence[Tensor]] | None:
        if not (self._is_intact() and is_repeatable(self._graph)):
            return None
        # If this fails, for lack of memory say, the verdict stops at the region and says so.
        guard = FaultGuard(str, expected=(RuntimeError,))
        with self._as_it_was(), guard:
            run = _ReportedRun(self._graph, self, Monitor(TorchReader(), [check], guard))
            result = run.run(*substituted(self._args, torch.Tensor, _copy))
            outputs = list(tensors_in(result, torch.Tensor))
            if backward:
                run.backward(outputs)
        return None if guard.has_failed else (run.monitor.checks[0], outputs)

    def release(self) -> None:
        """Take off the hooks, which are what keeps this call and its inputs alive."""
        while self.hooks:
            self.hooks.pop().remove()

    def _read_versions(self) -> list[int | None]:
        return [
            arg._version if isinstance(arg, torch.Tensor) and not arg.is_inference() else None
            for arg in self._args
        ]

    def _is_intact(self) -> bool:
        """Whether the inputs are as they were, other than a layer's running statistics."""
        names = (node.name for node in self._graph.graph.find_nodes(op="placeholder"))
        return all(
            then == now or name.endswith(_STATISTICS)
            for name, then, now in zip(names, self._versions, self._read_versions(), strict=False)
        )

    @contextmanager
    def _as_it_was(self) -> Iterator[None]:
        with ExitStack() as settings:
            accelerators = {device for device in self._devices if device.type != "cpu"}
            kind = next((device.type for device in accelerators), "cpu")
            settings.enter_context(torch.random.fork_rng(accelerators, device_type=kind))
            torch.set_rng_state(self._random)
            settings.enter_context(torch.enable_grad())
            settings.enter_context(self._autocasts.restored())
            yield


class _ReportedRun(GraphRun):
    """Runs a graph and reports each op, at the line that it was traced from."""

    def __init__(self, graph: Any, call: GraphCall, monitor: Monitor) -> None:
        super().__init__(graph, call.stack)
        assert isinstance(monitor.reader, TorchReader)
        self.monitor, self._reader, self._call = monitor, monitor.reader, call
        self._forward = ForwardReporter(self._reader, monitor)

    def backward(self, outputs: Sequence[Tensor]) -> None:
        gradients = self._call.gradients
        # What was not finite already is another op's doing.
        seeds = tuple(g.detach().nan_to_num(0, 0, 0) for g in gradients.values())
        roots = tuple(outputs[position] for position in gradients)
        notes: list[str] = []  # About the copy, so not for the user.
        # A device's thread may be waiting for its turn in another of our watchers.
        with Patches(notes.append) as patches, torch.autograd.set_multithreading_enabled(False):
            passes = TorchPasses(self._reader, self.monitor, notes.append)
            watcher = TorchGradients(patches, self._reader, passes).backward
            engine = patches.watched(torch.autograd.graph._engine_run_backward, CAPABILITY, watcher)
            engine(roots, seeds, False, False, (), allow_unreachable=True, accumulate_grad=True)

    def run_op(self, name: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        result = function(*args, **kwargs)
        if not name.startswith(("empty", "new_empty")):
            call = OpCall(traits_of(name, OPS), function, args, kwargs)
            self._forward.op(call, result, self.site)
        return result


def _alias(tensor: Tensor) -> Tensor:
    """It shares the tensor's memory and version, and keeps no history alive."""
    return tensor.detach().requires_grad_() if tensor.requires_grad else tensor


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)
