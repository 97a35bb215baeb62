"""Reads Paddle's tensors and nodes."""

import math
import os
import weakref
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import paddle

from sot_notebook.diagnosis.events import Array, GraphNode, Layout, Operands, Port, Tensor
from sot_notebook.diagnosis.ops import NO_OP, OpKind, OpTable
from sot_notebook.producers.autograd.host_memory import norm_at
from sot_notebook.producers.autograd.reader import CallSite, FrameworkReader
from sot_notebook.producers.paddle import FOLDER, LAYERS
from sot_notebook.producers.paddle.backward.leaks import grad_fn
from sot_notebook.producers.paddle.backward.modes import run_plainly
from sot_notebook.producers.paddle.backward.node_table import NodeEntry, NodeTable
from sot_notebook.producers.paddle.frame_hook import DetachableHooks
from sot_notebook.producers.reader import mirror
from sot_notebook.support.frames import RawStack
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import WeakIdentityMap

LEAF = "GradNodeAccumulation"
_CUSTOM = "GradNodePyLayer_"
_MOST_WRITES = 16_384
_FLOATS = (paddle.float32, paddle.float16, paddle.bfloat16, paddle.float64)
"""Not a set: to hash or compare a dtype is slow, and a tuple tries `is` first."""
OPS = OpTable(
    FOLDER,
    {
        "add": "radd elementwise_add",
        "subtract": "sub rsub elementwise_sub",
        "multiply": "mul rmul elementwise_mul",
        "divide": "div rdiv truediv rtruediv elementwise_div div_scale",
        "pow": "rpow elementwise_pow",
        "matmul": "mm bmm mv dot rmatmul matmul_v2",
        "linear": "addmm linear_v2",
        "norm": "p_norm frobenius_norm vector_norm",
        "kl_div": "kldiv_loss",
        "ctc_loss": "warpctc",
        "getitem": "index_elementwise_get",
        "cross_entropy": "cross_entropy_with_softmax softmax_with_cross_entropy",
    },
)


class InPlaceWrite(NamedTuple):
    """The latest write to some memory, the version that it left, and its serial number."""

    stack: RawStack
    version: int
    number: int


class PaddleReader(FrameworkReader):
    """Paddle's `TensorReader`, for one run. It puts a gradient hook on each tensor it meets."""

    ops, layers, layer_call = OPS, LAYERS, LAYERS.call
    tensor_type, layer_type = paddle.Tensor, paddle.nn.Layer
    plumbing = ("generated_tensor_methods_patch.py", "tensor_patch_methods.py")
    optimizer_folder = os.path.dirname(paddle.optimizer.__file__) + os.sep
    other_gaps = (
        " If it did run here, an op from paddle.tensor that an attribute or a closure holds is not "
        "seen either: use the one in paddle itself."
    )
    how_to_disable_compiler = "paddle.jit.enable_to_static(False)"
    grad_enabled, no_grad = staticmethod(paddle.base.core._has_grad), staticmethod(paddle.no_grad)

    def __init__(self) -> None:
        super().__init__()
        self.entries = NodeTable()
        self.detachable = DetachableHooks()
        self.on_gradient: Callable[[NodeEntry, int, Tensor], None] = lambda *_: None
        self._outputs: WeakIdentityMap[int] = WeakIdentityMap()
        self._hooks: dict[int, tuple[weakref.ref[Tensor], NodeEntry, int]] = {}
        self._unhooked: list[weakref.ref[Tensor]] = []
        self._writes: dict[int, InPlaceWrite] = {}
        self._write_count = 0
        self.hooked: WeakIdentityMap[bool] = WeakIdentityMap()
        """The tensors that the user has put a hook on."""
        self._ops = {
            it: getattr(paddle._C_ops, it) for it in ("squared_l2_norm", "reshape", "concat")
        }
        """As they were before this run's patches."""
        self.may_run_ops = False
        """Whether it is known that Paddle does not count or check the ops that we run."""

    def close(self) -> None:
        self.unhook_leaves()
        # Any other hook cannot be taken off once its tensor has gone.
        self.detachable.close()

    def unhook_leaves(self, except_for: Container[object] = ()) -> None:
        """Take our hook off each leaf, until its node is next asked for."""
        for key, (reference, entry, hook) in [*self._hooks.items()]:
            if (leaf := reference()) is None or leaf in except_for:
                continue
            del self._hooks[key]
            self._unhooked.append(weakref.ref(leaf))
            native = grad_fn(leaf)
            if native is not None and self.entries.of_native(native) is entry:
                leaf._remove_grad_hook(hook)
                entry.hooked_outputs.clear()

    def hook_leaves_again(self) -> None:
        """A pass may now get to a leaf through an op that was not observed."""
        unhooked, self._unhooked = self._unhooked, []
        for reference in unhooked:
            if (leaf := reference()) is not None:
                self.port(leaf)

    def norm(self, tensor: Tensor) -> float:
        # On the host, since an op of ours would be counted, cast and checked like the user's.
        if tensor.dtype is paddle.float32 and _is_on_cpu(tensor) and tensor.is_contiguous():
            return norm_at(tensor.data_ptr(), math.prod(tensor.shape), "float32")
        if not is_float(tensor):
            return 0.0
        flat = self.array(tensor).ravel("K")
        return math.sqrt(np.vdot(flat, flat))

    def read_together(self, scalars: Sequence[Tensor], others: Sequence[Tensor]) -> list[float]:
        tensors = [*scalars, *others]
        if not (self.may_run_ops and _are_floats_on_one_device(tensors)):
            return super().read_together(scalars, others)
        read = run_plainly(self._gather, tensors, len(scalars)).numpy().tolist()
        return [*read[: len(scalars)], *map(math.sqrt, read[len(scalars) :])]

    def stand_in(self, copy: Tensor, leaf: Tensor) -> None:
        """Give a replay's copy of a leaf the node of that leaf."""
        if (node := self.node(leaf)) is not None:
            self._add_hook(copy, self.entries.add_alias(grad_fn(copy), node), 0)

    def array(self, tensor: Tensor) -> Array:
        values: Array = tensor.numpy()
        if tensor.dtype is paddle.float32:
            return values
        if tensor.dtype == paddle.bfloat16:  # NumPy is given the upper half of a float32.
            return np.asarray(values.astype(np.uint32) << np.uint32(16)).view(np.float32)
        if values.dtype == np.float16:
            return values.astype(np.float32)
        return np.asarray(abs(values)) if values.dtype.kind == "c" else values

    def layout(self, tensor: Tensor) -> Layout:
        return tuple(tensor.shape), _plain_name(tensor.dtype)

    def is_readable(self, tensor: Tensor) -> bool:
        return bool(tensor.is_dense() and tensor._is_initialized())

    def running_statistics(
        self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Sequence[Tensor | None]:
        flags = [value for value in args if type(value) is bool]
        if len(flags) != 3:  # Only a batch norm keeps any.
            return ()
        testing, frozen, trainable = flags
        return () if frozen or (testing and not trainable) else args[1:3]

    def like(self, tensor: Tensor, values: Array) -> Tensor:
        return paddle.to_tensor(values, dtype=tensor.dtype, place=tensor.place)

    def node(self, tensor: Tensor) -> GraphNode | None:
        port = self.port(tensor)
        return None if port is None else port[0]

    def gradient(self, parameter: Tensor) -> Tensor | None:
        gradient = parameter._grad_ivar()
        return gradient if gradient is not None and self.is_readable(gradient) else None

    def discard_gradient(self, parameter: Tensor) -> None:
        parameter.clear_gradient(False)

    def is_trainable(self, tensor: Tensor) -> bool:
        return not tensor.stop_gradient and _is_differentiable(tensor)

    def is_leaf(self, tensor: Tensor) -> bool:
        return bool(tensor.is_leaf)

    def port(self, tensor: Tensor) -> tuple[GraphNode, int] | None:
        """The tensor's node, and which of its outputs it is. It has our hook from now on."""
        native = _native(tensor)
        if native is None:
            return None
        entry = self.entries.of_native(native) or self._mirror(native, CallSite([]))[0]
        output = self._outputs.get(tensor) or 0
        if output not in entry.hooked_outputs:
            self._add_hook(tensor, entry, output)
        return entry.node, output

    def new_nodes(
        self, outputs: Sequence[Tensor], inputs: Operands, at: CallSite
    ) -> list[GraphNode]:
        natives = [_native(output) for output in outputs]
        if not any(natives):
            return []
        written = {id(output) for output in outputs}
        sources = (
            t for t in inputs.values() if isinstance(t, paddle.Tensor) and id(t) not in written
        )
        ports: list[Port] = [port for port in map(self.port, sources) if port is not None]
        made = [entry for native in natives if native for entry in self._mirror(native, at)]
        for position, (output, native) in enumerate(zip(outputs, natives, strict=True)):
            entry = self.entries.of_native(native) if native else None
            if entry in made:
                if position or self._outputs:
                    self._outputs[output] = position
                self._add_hook(output, entry, position)
        for entry in made:
            entry.targets = [_take(ports, node) for node in entry.node.next]
        # One call may make several nodes: `linear` is a product and then a sum.
        main = next((entry for entry in made if "linear" not in entry.node.op.roles), None)
        if main is not None and not main.node.custom:
            kept = {name: value for name, value in inputs.items() if id(value) not in written}
            self._keep(main, {**kept, "out": outputs[0]} if main is made[0] else kept)
        return [self.number(entry.node) for entry in made if entry.node.stack]

    def operands(self, node: GraphNode) -> Operands:
        entry = self.entries.of(node)
        if entry is None:
            return {}
        gone = set(entry.overwritten())
        return {name: value for name, value in entry.operands.items() if name not in gone}

    def element_sources(self, node: GraphNode, operand: Port) -> Mapping[Port, Array] | None:
        entry = self.entries.of(node)
        return entry.sources.within(operand) if entry and entry.sources else None

    def last_write(self, tensor: Tensor) -> RawStack | None:
        write = self.write_to(tensor)
        return None if write is None else write.stack

    def write_to(self, tensor: Tensor) -> InPlaceWrite | None:
        write = self._writes.get(address(tensor))
        # Memory is used again, so the version has to agree too.
        return write if write and write.version == tensor.inplace_version else None

    def store_write(self, tensor: Tensor, stack: RawStack) -> None:
        self._write_count += 1
        self._writes.pop(address(tensor), None)
        self._writes[address(tensor)] = InPlaceWrite(
            stack, tensor.inplace_version, self._write_count
        )
        if len(self._writes) > _MOST_WRITES:
            del self._writes[next(iter(self._writes))]

    def _gather(self, tensors: list[Tensor], scalars: int) -> Tensor:
        """The values of the first few tensors, and then the squared norms of the rest."""
        dtypes, ops = [it.dtype for it in tensors], self._ops
        if dtypes.count(paddle.float32) < len(dtypes):
            wide = paddle.float64 if paddle.float64 in dtypes else paddle.float32
            tensors = [it.astype(wide) for it in tensors]
        values = map(ops["reshape"], tensors[:scalars], repeat([1]))
        return ops["concat"]([*values, *map(ops["squared_l2_norm"], tensors[scalars:])], 0)

    def _keep(self, entry: NodeEntry, operands: Operands) -> None:
        entry.writes_before = self._write_count
        for name, value in operands.items():
            if not isinstance(value, paddle.Tensor):
                entry.operands[name] = value
            elif self.is_readable(value):
                entry.operands[name], entry.versions[name] = value.detach(), value.inplace_version

    def _add_hook(self, tensor: Tensor, entry: NodeEntry, output: int) -> None:
        entry.hooked_outputs.add(output)
        hook = tensor._register_grad_hook(self.detachable.make(self.on_gradient, entry, output))
        if entry.node.name == LEAF and self.original(tensor) is tensor:
            reference = weakref.ref(tensor, partial(self._hooks.pop, id(entry)))
            self._hooks[id(entry)] = reference, entry, hook
            entry.node.parameter, entry.node.label = reference, self.label(tensor)

    def _mirror(self, start: Any, site: CallSite) -> list[NodeEntry]:
        made: list[NodeEntry] = []

        def known(native: Any) -> GraphNode | None:
            entry = self.entries.of_native(native)
            return None if entry is None else entry.node

        def describe(native: Any) -> GraphNode:
            made.append(self.entries.add(native, _describe(native.name(), site)))
            return made[-1].node

        mirror(start, known, describe, following)
        for entry in made:
            entry.behind = [*filter(None, map(self.entries.of, entry.node.next))]
            entry.targets = [(node, 0) for node in entry.node.next]
        return made


def address(tensor: Tensor) -> int:
    """Where the memory begins that a tensor shares with its views."""
    return int(tensor.data_ptr() - tensor._offset())


def _describe(name: str, site: CallSite) -> GraphNode:
    if name == LEAF:
        return GraphNode(
            name, NO_OP, [], parameter=lambda: None, label="a parameter that was not observed"
        )
    custom = name.startswith(_CUSTOM)
    op = OpKind(name.removeprefix(_CUSTOM)) if custom else OPS.kind(name)
    return GraphNode(name, op, site.stack, layer=site.layer, custom=custom)


def _native(tensor: Tensor) -> Any:
    # Paddle gives a node even to the integers that argmax returns.
    return None if tensor.stop_gradient or not _is_differentiable(tensor) else grad_fn(tensor)


def following(native: Any) -> Iterator[Any]:
    return filter(None, native.next_functions)


def _take(ports: list[Port], node: GraphNode) -> Port:
    """Remove and return the first port of `node`. One that was made inside the call has none."""
    found = next((position for position, port in enumerate(ports) if port[0] is node), None)
    return (node, 0) if found is None else ports.pop(found)


def is_float(tensor: Tensor) -> bool:
    return tensor.dtype in _FLOATS


@cache
def _plain_name(dtype: Any) -> str:
    return str(dtype.name.lower())


def _is_on_cpu(tensor: Tensor) -> bool:
    return bool(tensor.place.is_cpu_place())


def _are_floats_on_one_device(tensors: Sequence[Tensor]) -> bool:
    if not tensors or _is_on_cpu(tensors[0]):
        return False
    place = tensors[0].place
    return all(place._equals(it.place) and is_float(it) for it in tensors)


def _is_differentiable(tensor: Tensor) -> bool:
    return tensor.dtype in _FLOATS or tensor.dtype in (paddle.complex64, paddle.complex128)
