"""Runs one of Dynamo's graphs op by op, knowing the line that each op was traced from.

The graph is from before any backend: it has the user's lines, and none of their code.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.reader import CallSite
from sot_notebook.producers.torch.backward.taped_calls import is_pure
from sot_notebook.producers.torch.dynamo.values import as_written
from sot_notebook.support.frames import RawStack, parse_traceback
from sot_notebook.support.patches import Function
from sot_notebook.support.resumed_code import DYNAMO_RESUMED

_CHECKPOINT = "tag_activation_checkpoint"
_SUBGRAPH_CALLS = (_CHECKPOINT, "autograd_function_apply")
_INDEX = re.compile(r"\.(\d+)\b")


class GraphRun(torch.fx.Interpreter):  # type: ignore[misc]
    """Hands each op to `run_op`. `called_at` is the stack of the compiled call."""

    def __init__(self, graph: Any, called_at: RawStack) -> None:
        super().__init__(graph)
        self._called_at = called_at

    def run_op(self, name: str, function: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def run_node(self, node: Any) -> Any:
        self.site = site_of(node, self._called_at)
        return super().run_node(node)

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target.__name__ == _CHECKPOINT:
            inner = copy.copy(self)
            inner.graph, inner.module, inner.garbage_collect_values = args[0].graph, args[0], False
            return inner.run(*args[1:])
        return self.run_op(function_name(target), target, args, kwargs)

    def call_method(self, target: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.run_op(target, getattr(type(args[0]), target), args, kwargs)


class Autocasts:
    """Whether autocast is on just now, and for which dtype, on the devices of some tensors."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        kinds = {tensor.device.type for tensor in tensors}
        self._states = {
            kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in filter(torch.amp.is_autocast_available, kinds)
        }

    @contextmanager
    def restored(self) -> Iterator[None]:
        with ExitStack() as settings:
            for kind, (dtype, enabled) in self._states.items():
                settings.enter_context(torch.autocast(kind, dtype, enabled, cache_enabled=False))
            yield


def site_of(node: Any, called_at: RawStack) -> CallSite:
    sites = parse_traceback(DYNAMO_RESUMED.sub(r"\1", node.stack_trace or ""))
    layers = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    layer = _INDEX.sub(r"[\1]", as_written(layers[-1])) if layers else ""
    return CallSite([*sites, *called_at], layer)


def function_name(target: Any) -> str:
    """The name under which a function mode would see the call: `__add__` for `operator.add`."""
    is_operator = getattr(target, "__module__", "") == "_operator"
    name = str(getattr(target, "__name__", target))
    return f"__{name}__" if is_operator else name


def is_repeatable(graph: Any) -> bool:
    """Whether it calls only PyTorch's own ops, and none that waits for another process."""
    modules = list(graph.modules())
    if not all(isinstance(module, torch.fx.GraphModule) for module in modules):
        return False
    calls = (node for module in modules for node in module.graph.nodes)
    return all(_is_pure(node.target) for node in calls if node.op == "call_function")


def _is_pure(function: Any) -> bool:
    if isinstance(function, torch._ops.HigherOrderOperator):
        return function.name() in _SUBGRAPH_CALLS
    return is_pure(function)
