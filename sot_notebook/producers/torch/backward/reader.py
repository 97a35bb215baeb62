"""Reads PyTorch's tensors and nodes."""

import inspect
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from types import FrameType
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from sot_notebook.diagnosis.events import Array, GraphNode, Layout, Operands, Tensor
from sot_notebook.diagnosis.ops import COMPILED_REGION, NO_OP, OpKind, OpTable
from sot_notebook.producers.autograd.reader import CallSite, FrameworkReader
from sot_notebook.producers.reader import mirror
from sot_notebook.producers.torch import FOLDER, LAYERS
from sot_notebook.producers.torch.backward import samples, saved, values
from sot_notebook.producers.torch.backward.writes import Writes
from sot_notebook.support.frames import RawStack, is_library
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import OwnReference, WeakIdentityMap

Native = Any
"""A `torch.autograd.graph.Node`. Holding one keeps the tensors that it saved alive."""

OPS = OpTable(
    FOLDER,
    {
        "add": "radd iadd",
        "subtract": "sub rsub isub",
        "multiply": "mul rmul imul",
        "divide": "div truediv rtruediv itruediv rdiv true_divide",
        "pow": "rpow ipow",
        "neg": "negative",
        "matmul": "mm bmm mv dot rmatmul",
        "linear": "addmm",
        "concat": "cat",
        "multi_head_attention": "multi_head_attention_forward",
        "take_along_axis": "take_along_dim",
        "cast": "to to_copy type half float double bfloat16 cpu cuda xpu",
        "clip": "clamp clamp_min clamp_max",
        "norm": "linalg_vector_norm linalg_norm frobenius_norm",
        **{name: f"arc{name[1:]}" for name in ("acos", "asin", "atan2", "atanh")},
    },
)

ENGINE = "torch.autograd:_engine_run_backward"
"""Every backward pass goes through this function."""
_grad = attrgetter("grad")


class _ThreadState(threading.local):
    first = 0
    """Each thread numbers its own nodes. Those below this number are from before the run."""
    started_at: RawStack = []  # noqa: RUF012 (It is replaced, never changed.)


class TorchReader(FrameworkReader):
    """PyTorch's `TensorReader`, for one run."""

    ops, layers, layer_call = OPS, LAYERS, LAYERS.call
    tensor_type, layer_type = torch.Tensor, torch.nn.Module
    plumbing = (torch.autograd.function.__file__,)
    optimizer_folder = os.path.dirname(torch.optim.__file__) + os.sep
    how_to_disable_compiler = "torch.compiler.set_stance('force_eager')"
    grad_enabled, no_grad = staticmethod(torch.is_grad_enabled), staticmethod(torch.no_grad)
    norm, array = staticmethod(values.norm), staticmethod(values.array)
    is_readable = staticmethod(values.is_readable)
    read_together = staticmethod(values.read_together)
    sample = staticmethod(samples.sample)
    is_trainable = attrgetter("requires_grad")  # type: ignore[assignment]

    def __init__(self) -> None:
        super().__init__()
        self.running: Native | None = None
        """The node whose gradients are being reported."""
        self._key = object()
        self._steps_key = object()
        self.writes = Writes()
        self.has_distributed = False
        """Whether any parameter of the run is a distributed tensor."""
        self.applied_at: WeakIdentityMap[CallSite] = WeakIdentityMap()
        """By node, the call of a custom function whose result may not be reported."""
        self._thread = _ThreadState()
        self._thread.first = torch.autograd._get_sequence_nr()
        self._leaves: WeakIdentityMap[GraphNode] = WeakIdentityMap()
        self._shards: WeakIdentityMap[OwnReference[Tensor]] = WeakIdentityMap()

    @contextmanager
    def in_thread(self, started_at: RawStack) -> Iterator[None]:
        """Meanwhile the nodes that this thread makes are a part of the run."""
        thread = self._thread
        before = thread.first, thread.started_at
        thread.first, thread.started_at = torch.autograd._get_sequence_nr(), started_at
        try:
            yield
        finally:
            thread.first, thread.started_at = before

    def forget_earlier_nodes(self) -> None:
        """The nodes that this thread has made so far without being seen have no known line."""
        self._thread.first = torch.autograd._get_sequence_nr()

    def stands_for(self, gathered: Tensor, shard: Tensor) -> None:
        """FSDP computes with a gathered copy of the parameter that the optimizer holds."""
        self._shards[gathered] = OwnReference(shard)
        self._leaves.discard(gathered)  # It may have been given a node as it was made.

    def takes_history(self, fake: Tensor, real: Tensor) -> None:
        """Give the input of a dry run the node of the real input."""
        if (node := self.node(real)) is not None and fake.grad_fn is not None:
            fake.grad_fn.metadata[self._key] = node
        elif node is not None:
            self._leaves[fake] = node

    def layout(self, tensor: Tensor) -> Layout:
        return tuple(tensor.shape), _plain_name(tensor.dtype)

    def own_parameters(self, layer: Any) -> Iterable[tuple[str, Tensor]]:
        return ((step, self._held(tensor)) for step, tensor in super().own_parameters(layer))

    def call_site(self, frame: FrameType) -> CallSite:
        site, started_at = super().call_site(frame), self._thread.started_at
        # A thread of DataParallel's may run none of the user's code.
        if started_at and all(is_library(code.co_filename) for code, _ in site.stack):
            return site._replace(stack=[*site.stack, *started_at])
        return site

    def past_plumbing(self, frame: FrameType) -> FrameType:
        return super().past_plumbing(outside_mode(frame))

    def running_statistics(
        self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Sequence[Tensor | None]:
        if not inspect.isfunction(function):
            return ()
        given = dict(zip(function.__code__.co_varnames, args, strict=False)) | dict(kwargs)
        updating = given.get("training") or given.get("use_input_stats")
        return (given.get("running_mean"), given.get("running_var")) if updating else ()

    def on_device(self, tensor: Tensor) -> tuple[Any, Any]:
        if (
            tensor.is_cpu or tensor.is_complex() or tensor.device.type == "mps"
        ):  # It has no float64.
            return super().on_device(tensor)
        tensor = values.local(tensor)
        narrow = tensor.is_floating_point() and tensor.itemsize < 4
        return torch, (tensor.detach().float() if narrow else tensor.detach()).contiguous()

    def computes_in(self, tensor: Tensor, op: OpKind) -> str:
        # Autocast shows in the dtype of a single op's result, but not in that of a whole region.
        is_opaque = op is COMPILED_REGION or op.name[:1].isupper()
        if (
            is_opaque
            and torch.amp.is_autocast_available(device := tensor.device.type)
            and torch.is_autocast_enabled(device)
        ):
            return _plain_name(torch.get_autocast_dtype(device))
        # cuDNN uses it by default, and matmul does on request.
        return "tensorfloat32" if tensor.is_cuda and (is_opaque or _may_use_tf32(op)) else ""

    def like(self, tensor: Tensor, values: Array) -> Tensor:
        return torch.tensor(values, dtype=tensor.dtype, device=tensor.device)

    def node(self, tensor: Tensor) -> GraphNode | None:
        if type(tensor) is torch.nn.Parameter and (known := self._leaves.get(tensor)):
            return known if tensor.requires_grad else None
        native = grad_fn(tensor)
        if native is not None:
            return self.mirrored(native)
        return self._leaf(tensor) if tensor.requires_grad and self.is_leaf(tensor) else None

    def gradient(self, parameter: Tensor) -> Tensor | None:
        gradient = parameter.grad if parameter.is_leaf else None
        return gradient if gradient is not None and self.is_readable(gradient) else None

    def gradients(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        held = [*map(_grad, leaves)]
        return held if values.are_dense_gradients(held) else super().gradients(leaves)

    def discard_gradient(self, parameter: Tensor) -> None:
        parameter.grad = None

    def is_leaf(self, tensor: Tensor) -> bool:
        if is_lazy(tensor):  # It has no shape yet, and is filled in as any new tensor is.
            return False
        # A view of a parameter that was taken with gradients off claims to be a leaf.
        base = tensor._base
        return grad_fn(tensor) is None and (base is None or not base.requires_grad)

    def mirrored(self, native: Native) -> GraphNode:
        return self._known(native) or self._mirror(native, CallSite([]), None)[0]

    def new_nodes(
        self, outputs: Sequence[Tensor], inputs: Operands, at: CallSite
    ) -> list[GraphNode]:
        return self._made(outputs, at, self._thread.first)

    def derivative_nodes(self, gradients: Sequence[Tensor], at: CallSite) -> None:
        """Mirror what a pass with `create_graph` has built, in whichever threads it ran."""
        self._made(gradients, at, None)

    def fused_steps_before(self, native: Native) -> int:
        """How many fused optimizer steps of the run came before the node was made."""
        return int(native.metadata.get(self._steps_key, 0))

    def operands(self, node: GraphNode) -> Operands:
        if self.running is None or self._known(self.running) is not node:
            return {}
        found = saved.operands(self.running).items()
        return {
            key: value for key, value in found if type(value) is float or self.is_readable(value)
        }

    def last_write(self, tensor: Tensor) -> RawStack | None:
        return self.writes.latest(self._held(tensor))

    def store_write(self, tensor: Tensor, stack: RawStack) -> None:
        self.writes.note(tensor, stack)

    def _held(self, tensor: Tensor) -> Tensor:
        reference = self._shards.get(tensor)
        shard = reference() if reference else None
        return tensor if shard is None else shard

    def _made(self, outputs: Sequence[Tensor], at: CallSite, first: int | None) -> list[GraphNode]:
        natives = filter(None, map(grad_fn, outputs))
        made = [node for native in natives for node in self._mirror(native, at, first)]
        return [self.number(node) for node in made if node.stack]

    def _known(self, native: Native) -> GraphNode | None:
        # A parameter's node is made afresh for each graph, so the parameter stands for it.
        if type(native) is torch._C._functions.AccumulateGrad:
            return self._leaf(native.variable)
        node: GraphNode | None = native.metadata.get(self._key)
        return node

    def _leaf(self, tensor: Tensor) -> GraphNode:
        tensor = self._held(self.original(tensor))
        node = self._leaves.get(tensor)
        if node is None:
            label = self.label(tensor) if not tensor.is_nested else "a nested tensor"
            node = GraphNode(
                "AccumulateGrad", NO_OP, [], parameter=OwnReference(tensor), label=label
            )
            self._leaves[tensor] = node
            self.has_distributed |= values.is_distributed(type(tensor))
        return node

    def _mirror(self, start: Native, site: CallSite, first: int | None) -> list[GraphNode]:
        """`site` made the nodes from this thread's number `first` on, or all if that is None."""

        def describe(native: Native) -> GraphNode:
            name = native.name().rpartition("::")[2]
            made = site if first is None or native._sequence_nr() >= first else CallSite([])
            custom = isinstance(native, torch.autograd.function.BackwardCFunction)
            made = self.applied_at.get(native) or made
            op = OpKind(name.removesuffix("Backward")) if custom else OPS.kind(name)
            node = GraphNode(name, op, made.stack, layer=made.layer, custom=custom)
            native.metadata[self._key] = node
            if made.stack and first is not None:
                saved.note_made(native)
            if self.writes.fused_steps:
                native.metadata[self._steps_key] = self.writes.fused_steps
            return node

        return mirror(start, self._known, describe, following)


def outside_mode(frame: FrameType) -> FrameType:
    """A function that is written in Python hands itself to our mode, which calls it once more."""
    handing = frame.f_back if frame.f_code.co_name == "handle_torch_function" else None
    return (handing and handing.f_back) or frame


def grad_fn(tensor: Tensor) -> Native | None:
    try:
        return tensor.grad_fn
    except RuntimeError:  # A view that has no history, whose base has been written to since.
        return None


def following(native: Native) -> Iterator[Native]:
    return (other for other, _ in native.next_functions if other is not None)


def _may_use_tf32(op: OpKind) -> bool:
    if op.name.startswith(("conv", "lstm", "gru", "rnn")):
        return True
    is_product = "product" in op.roles or "attention" in op.name
    return is_product and getattr(torch.backends.cuda.matmul, "fp32_precision", "") == "tf32"


@cache
def _plain_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
