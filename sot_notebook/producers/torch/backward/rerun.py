"""Runs a compiled graph again, op by op and on copies, under a diagnosis of its own.

The graph is Dynamo's, from before any backend: it has the user's lines, and none of their code.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch

from sot_notebook.diagnosis import Diagnoser
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.origins import Origin
from sot_notebook.producers.autograd.arguments import op_named, substituted, tensors_in
from sot_notebook.producers.autograd.forward import Forward
from sot_notebook.producers.autograd.nodes import Node, Place
from sot_notebook.producers.autograd.passes import Passes
from sot_notebook.producers.torch.backward.gradients import CAPABILITY, Follower
from sot_notebook.producers.torch.backward.reader import TorchReader
from sot_notebook.producers.torch.dynamo.reader import RESUMED
from sot_notebook.producers.torch.dynamo.values import as_written
from sot_notebook.support.frames import parse_traceback
from sot_notebook.support.patches import Function, Patches

_CHECKPOINT = "tag_activation_checkpoint"
_SUBGRAPH_CALLS = (_CHECKPOINT, "autograd_function_apply")
_INDEX = re.compile(r"\.(\d+)\b")
_STATISTICS = ("running_mean_", "running_var_", "num_batches_tracked_")
_PURE_MODULES = ("_operator", "math", "builtins", "torch")


class GraphCall:
    """One call of a graph. Made just before it, with all that is needed to repeat it."""

    def __init__(self, graph: Any, place: Place, args: Sequence[object]) -> None:
        self.place = place
        self.nodes: list[Node] = []
        self.hooks: list[Any] = []
        self.gradients: dict[int, Tensor] = {}
        """What the running pass has sent to each of its outputs."""
        self._graph = graph
        self._args = substituted(list(args), torch.Tensor, _alias)
        self._versions = self._read_versions()
        self._random = torch.get_rng_state()
        devices = {tensor.device.type for tensor in self._tensors}
        self._autocasts = {
            device: (torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
            for device in filter(torch.amp.is_autocast_available, devices)
        }

    def faults(self, backward: bool) -> list[Origin]:
        """The ops behind a non-finite output, or gradient of an input, the earliest first."""
        if not (self._is_intact() and _is_repeatable(self._graph)):
            return []
        with self._as_it_was():
            run = _Run(self._graph, self.place)
            try:
                result = run.run(*substituted(self._args, torch.Tensor, _copy))
                outputs = list(tensors_in(result, torch.Tensor))
                found = run.backward(outputs, self.gradients) if backward else run.behind(outputs)
            except RuntimeError:  # Out of memory, say. The verdict then stops at the region.
                return []
        own = (origin for origin in found if origin.kind != "earlier" and not origin.deliberate)
        return sorted(own, key=lambda origin: origin.order)

    @property
    def _tensors(self) -> Iterator[Tensor]:
        return tensors_in(self._args, torch.Tensor)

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
            accelerators = {t.device for t in self._tensors if not t.is_cpu}
            kind = next((device.type for device in accelerators), "cpu")
            settings.enter_context(torch.random.fork_rng(accelerators, device_type=kind))
            torch.set_rng_state(self._random)
            settings.enter_context(torch.enable_grad())
            for device, (dtype, enabled) in self._autocasts.items():
                settings.enter_context(torch.autocast(device, dtype, enabled, cache_enabled=False))
            yield


class _Reader(TorchReader):
    current = Place([])

    def place(self, frame: FrameType) -> Place:
        return self.current


class _Run(torch.fx.Interpreter):  # type: ignore[misc]
    """Reports each op of a graph, at the line that it was traced from."""

    def __init__(self, graph: Any, call: Place) -> None:
        super().__init__(graph)
        self._call = call
        self._diagnoser = Diagnoser("torch")
        self._reader = _Reader()
        self._monitor = self._diagnoser.monitor(self._reader)
        self._forward = Forward(self._reader, self._monitor)

    def run_node(self, node: Any) -> Any:
        self._reader.current = self._place_of(node)
        return super().run_node(node)

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = target.__name__
        if name == _CHECKPOINT:
            inner = copy.copy(self)
            inner.graph, inner.module, inner.garbage_collect_values = args[0].graph, args[0], False
            return inner.run(*args[1:])
        is_operator = getattr(target, "__module__", "") == "_operator"
        return self._op(f"__{name}__" if is_operator else name, target, args, kwargs)

    def call_method(self, target: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._op(target, getattr(type(args[0]), target), args, kwargs)

    def behind(self, outputs: Sequence[Tensor]) -> list[Origin]:
        nodes = (self._reader.node(output) for output in outputs if not output.isfinite().all())
        return [origin for node in nodes if node and node.taints for origin in node.taints[-1]]

    def backward(self, outputs: Sequence[Tensor], gradients: dict[int, Tensor]) -> list[Origin]:
        origins: list[Origin] = []
        passes = Passes(self._diagnoser, self._reader, self._monitor)
        passes.look_closer = lambda record, _: origins.extend(record.culprits())
        # What was not finite already is another op's doing.
        seeds = tuple(g.detach().nan_to_num(0, 0, 0) for g in gradients.values())
        roots = tuple(outputs[position] for position in gradients)
        with Patches(self._diagnoser.note) as patches:
            follower = Follower(patches, self._reader, passes)
            engine = torch.autograd.graph._engine_run_backward
            patches.watched(engine, CAPABILITY, follower.backward)(
                roots, seeds, False, False, (), allow_unreachable=True, accumulate_grad=True
            )
        return origins

    def _op(
        self, name: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        result = function(*args, **kwargs)
        if not name.startswith(("empty", "new_empty")):
            self._forward.op(op_named(name), function, args, kwargs, result)
        return result

    def _place_of(self, node: Any) -> Place:
        sites = parse_traceback(RESUMED.sub(r"\1", node.stack_trace or ""))
        layers = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        layer = as_written(layers[-1]) if layers else ""
        return Place([*sites, *self._call.stack], _INDEX.sub(r"[\1]", layer))


def _alias(tensor: Tensor) -> Tensor:
    """It shares the tensor's memory and version, and keeps no history alive."""
    return tensor.detach().requires_grad_() if tensor.requires_grad else tensor


def _copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _is_repeatable(graph: Any) -> bool:
    """Whether it calls only PyTorch's own ops, and none that waits for another process."""
    modules = list(graph.modules())
    if not all(isinstance(module, torch.fx.GraphModule) for module in modules):
        return False
    calls = (node for module in modules for node in module.graph.nodes)
    return all(_is_pure(node.target) for node in calls if node.op == "call_function")


def _is_pure(function: Any) -> bool:
    if isinstance(function, torch._ops.HigherOrderOperator):
        return function.name() in _SUBGRAPH_CALLS
    module = getattr(function, "__module__", None) or ""
    if module.startswith("torch._ops."):
        return module in ("torch._ops.aten", "torch._ops.prims")
    return module.partition(".")[0] in _PURE_MODULES and "distributed" not in module
