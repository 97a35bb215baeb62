"""Reads PyTorch's tensors and nodes."""

import inspect
import math
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy
from torch.utils.dlpack import to_dlpack

from sot_notebook.diagnosis.events import Array, GraphNode, Layout, Operands, Tensor
from sot_notebook.diagnosis.ops import NO_OP, OpKind, OpTable
from sot_notebook.producers.autograd.reader import CallSite, FrameworkReader
from sot_notebook.producers.reader import mirror
from sot_notebook.producers.torch import FOLDER, LAYERS
from sot_notebook.producers.torch.backward import saved
from sot_notebook.support.frames import RawStack
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import WeakIdentityMap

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
        "take_along_axis": "take_along_dim",
        "cast": "to to_copy type half float double bfloat16",
        "clip": "clamp clamp_min clamp_max",
        "norm": "linalg_vector_norm linalg_norm frobenius_norm",
        **{name: f"arc{name[1:]}" for name in ("acos", "asin", "atan2", "atanh")},
    },
)

ENGINE = "torch.autograd:_engine_run_backward"
"""Every backward pass goes through this function."""

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SHARED_DTYPES = frozenset({torch.float32, torch.float64})


class TorchReader(FrameworkReader):
    """PyTorch's `TensorReader`, for one run."""

    ops, layers = OPS, LAYERS
    tensor_type, layer_type = torch.Tensor, torch.nn.Module
    plumbing = (torch.autograd.function.__file__,)
    optimizer_folder = os.path.dirname(torch.optim.__file__) + os.sep
    how_to_disable_compiler = "torch.compiler.set_stance('force_eager')"
    grad_enabled, no_grad = staticmethod(torch.is_grad_enabled), staticmethod(torch.no_grad)

    def __init__(self) -> None:
        super().__init__()
        self.running: Native | None = None
        """The node whose gradients are being reported."""
        self._key = object()
        self._first = torch.autograd._get_sequence_nr()
        self._leaves: WeakIdentityMap[GraphNode] = WeakIdentityMap()
        self._writes: WeakIdentityMap[RawStack] = WeakIdentityMap()

    def norm(self, tensor: Tensor) -> float:
        view = _shared_view(tensor)
        if view is not None and view.flags.forc:  # Any other would be copied to be flattened.
            flat = view.ravel("K")
            return math.sqrt(np.vdot(flat, flat))
        if not tensor.is_floating_point():
            return 0.0
        values = tensor.detach() if tensor.requires_grad else tensor
        return float(torch.linalg.vector_norm(values if values.itemsize > 1 else values.float()))

    def array(self, tensor: Tensor) -> Array:
        if (view := _shared_view(tensor)) is not None:
            return view
        narrow = tensor.is_floating_point() and tensor.itemsize < 4
        # A storage that NumPy has seen can never be resized again, so it gets a copy.
        copy = tensor.detach().to("cpu", torch.float32 if narrow else tensor.dtype, copy=True)
        values: Array = copy.numpy(force=True)
        return abs(values) if tensor.is_complex() else values

    def layout(self, tensor: Tensor) -> Layout:
        return tuple(tensor.shape), _plain_name(tensor.dtype)

    def is_readable(self, tensor: Tensor) -> bool:
        kind = type(tensor)
        return (
            (kind in _PLAIN or kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__)
            and not is_lazy(tensor)
            and tensor.layout is torch.strided
            and not (tensor.is_meta or tensor.is_nested or tensor.is_quantized)
            and torch._C._has_storage(tensor)
            and (tensor.is_cpu or _can_wait_for(tensor))
            # Sharded training frees a parameter's memory and keeps its shape.
            and (tensor.const_data_ptr() != 0 or tensor.numel() == 0)
        )

    def call_site(self, frame: FrameType) -> CallSite:
        return super().call_site(outside_mode(frame))

    def running_statistics(
        self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Sequence[Tensor | None]:
        if not inspect.isfunction(function):
            return ()
        given = dict(zip(function.__code__.co_varnames, args, strict=False)) | dict(kwargs)
        updating = given.get("training") or given.get("use_input_stats")
        return (given.get("running_mean"), given.get("running_var")) if updating else ()

    def like(self, tensor: Tensor, values: Array) -> Tensor:
        return torch.tensor(values, dtype=tensor.dtype, device=tensor.device)

    def node(self, tensor: Tensor) -> GraphNode | None:
        native = grad_fn(tensor)
        if native is not None:
            return self.mirrored(native)
        return self._leaf(tensor) if tensor.requires_grad and self.is_leaf(tensor) else None

    def is_leaf(self, tensor: Tensor) -> bool:
        if is_lazy(tensor):  # It has no shape yet, and is filled in as any new tensor is.
            return False
        # A view of a parameter that was taken with gradients off claims to be a leaf.
        base = tensor._base
        return grad_fn(tensor) is None and (base is None or not base.requires_grad)

    def mirrored(self, native: Native) -> GraphNode:
        return self._known(native) or self._mirror(native, CallSite([]))[0]

    def new_nodes(
        self, outputs: Sequence[Tensor], inputs: Operands, at: CallSite
    ) -> list[GraphNode]:
        natives = filter(None, map(grad_fn, outputs))
        made = [node for native in natives for node in self._mirror(native, at)]
        return [self.number(node) for node in made if node.stack]

    def operands(self, node: GraphNode) -> Operands:
        if self.running is None or self._known(self.running) is not node:
            return {}
        found = saved.operands(self.running).items()
        return {
            key: value for key, value in found if type(value) is float or self.is_readable(value)
        }

    def last_write(self, tensor: Tensor) -> RawStack | None:
        return self._writes.get(tensor.untyped_storage())

    def note_write(self, tensor: Tensor, stack: RawStack) -> None:
        self._writes[tensor.untyped_storage()] = stack

    def _known(self, native: Native) -> GraphNode | None:
        # A parameter's node is made afresh for each graph, so the parameter stands for it.
        if type(native) is torch._C._functions.AccumulateGrad:
            return self._leaf(native.variable)
        node: GraphNode | None = native.metadata.get(self._key)
        return node

    def _leaf(self, tensor: Tensor) -> GraphNode:
        node = self._leaves.get(tensor)
        if node is None:
            label = self.label(tensor) if not tensor.is_nested else "a nested tensor"
            node = GraphNode(
                "AccumulateGrad", NO_OP, [], parameter=weakref.ref(tensor), label=label
            )
            self._leaves[tensor] = node
        return node

    def _mirror(self, start: Native, site: CallSite) -> list[GraphNode]:
        def describe(native: Native) -> GraphNode:
            name = native.name().rpartition("::")[2]
            made = site if native._sequence_nr() >= self._first else CallSite([])
            custom = isinstance(native, torch.autograd.function.BackwardCFunction)
            op = OpKind(name.removesuffix("Backward")) if custom else OPS.kind(name)
            node = GraphNode(name, op, made.stack, layer=made.layer, custom=custom)
            native.metadata[self._key] = node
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


def _shared_view(tensor: Tensor) -> Array | None:
    """A view of a CPU tensor's memory, if NumPy can compute with its elements as they are stored.

    A storage that `numpy()` has seen can never be resized again. DLPack leaves no such mark.
    """
    if tensor.dtype in _SHARED_DTYPES and tensor.is_cpu and not tensor.is_neg():
        return np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: to_dlpack(tensor)))
    return None


@cache
def _plain_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _can_wait_for(tensor: Tensor) -> bool:
    """Reading a value while a CUDA graph is being captured would fail the capture."""
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
