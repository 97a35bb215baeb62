"""The Tensor and the GradNode, each of which holds the other, and the reads that leave the graph.

A tensor's operators and most methods are the functions in `functions/`, which attach
themselves.
"""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

from sot_notebook.engine.core.devices import CPU, GPU, Place, as_place, backend
from sot_notebook.engine.core.events import installed, notify
from sot_notebook.engine.core.lacking import Lacking
from sot_notebook.engine.core.patched import ListsPatches
from sot_notebook.engine.core.state import LayerChain, graph_op, state
from sot_notebook.engine.ops.dtypes import BY_NUMPY, Array, DType, Shape, as_dtype, bfloat16
from sot_notebook.support.frames import RawStack, capture

Operand: TypeAlias = "Tensor | float | np.ndarray[Any, Any] | np.generic"
_Binary: TypeAlias = "Callable[[Tensor, Operand], Tensor]"
Edge: TypeAlias = tuple["GradNode", int]
"""Where a tensor's gradient goes: the node that made it, and which of its outputs it is."""
Gradients: TypeAlias = Sequence["Tensor | None"]
Hook: TypeAlias = Callable[["Tensor"], "Tensor | None"]
Phase: TypeAlias = Literal["hook", "derivative", "PyLayer", "accumulation", "stale", "freed"]
Mismatch: TypeAlias = Literal["count", "shape", ""]
Pending: TypeAlias = dict["GradNode", list["Tensor | None"]]
"""The gradients that a backward pass has sent to each node that has not run yet."""
Sent: TypeAlias = tuple[Edge, "Tensor"]
_Result = TypeVar("_Result")

clock = itertools.count(1)
"""Orders nodes and in-place writes. Edges always lead to an earlier node, and a saved tensor is
stale when it was written later than its node was made."""
tick = clock.__next__


class Storage:
    """What the views of one buffer know about writes to it."""

    __slots__ = ("readers", "version", "written_at", "written_by")

    def __init__(self) -> None:
        self.readers: list[weakref.ref[Region]] = []
        """The regions that need its present values to be able to expand."""
        self.version = 0
        self.written_at = 0
        """The `tick` of the last write."""
        self.written_by: RawStack = []

    def add_reader(self, reader: weakref.ref[Region]) -> None:
        if not len(self.readers) % 32:
            self.readers = [each for each in self.readers if each() is not None]
        self.readers.append(reader)

    def expand_readers(self) -> None:
        """Expand each region that used this storage, before its values change."""
        readers, self.readers = self.readers, []
        for reader in readers:
            if (region := reader()) is not None:
                region.before_write()


class Region(Protocol):
    """The ops of one call that ran as a plan, and so recorded no GradNodes of their own."""

    def expand(self, reason: str) -> None:
        """Give each op its node, as if the call had run op by op."""

    def before_write(self) -> None:
        """Expand, because one of the region's inputs or results is about to change."""

    def backward(self, pending: Pending, freed_by: RawStack | None) -> list[Sent] | None:
        """Take this region's gradients out of `pending`, and return those of its inputs.

        Each includes what `pending` held for that input. None if the region was expanded instead.
        """


class GradNode:
    """One step of the backward pass, and where in the forward pass it came from."""

    edges: Sequence[Edge | None]
    """One per input; None where no gradient is wanted."""
    outputs: Sequence[tuple[Shape, DType]]
    stack: RawStack
    layers: LayerChain
    sequence: int

    phase: Phase = "derivative"
    """What to call a failure in `derive`."""
    mismatch: Mismatch = ""
    """What was wrong with the gradients from the user's code, while that error is in flight."""
    hooks: dict[object, tuple[int, Hook]] | None = None
    """By handle: which output each is on, and the function."""
    retained: dict[int, weakref.ref[Tensor]] | None = None
    """The outputs that asked to keep their gradient."""
    freed_by: RawStack | None = None
    """The backward call that released the saved tensors."""
    region: Region | None = None
    """Set while this node stands for the result of a plan, whose ops have no nodes yet."""
    unique_name = ""
    """Such as `add1`, under `FLAGS_enable_unique_name`."""

    def __init__(
        self, edges: Sequence[Edge | None], outputs: Sequence[Tensor], stack: RawStack
    ) -> None:
        self.edges = edges
        self.outputs = [(output._array.shape, output._dtype) for output in outputs]
        self.stack = stack
        self.layers = state.layers
        self.sequence = tick()

    def __repr__(self) -> str:
        return f"<{self.name()}>"

    def name(self) -> str:
        raise NotImplementedError

    def op_name(self) -> str:
        """The forward op; empty for a leaf."""
        return ""

    @property
    def next_functions(self) -> list[GradNode | None]:
        return [edge and edge[0] for edge in self.edges]

    def saved(self) -> dict[str, Tensor]:
        """The tensors that `derive` will read, by name. Empty once freed."""
        return {}

    def is_stale(self) -> bool:
        """Whether a saved tensor has been written to since."""
        return self._any_written(self.saved().values())

    def _any_written(self, tensors: Iterable[Tensor | None]) -> bool:
        for tensor in tensors:
            storage = None if tensor is None else tensor._storage
            if storage is not None and storage.written_at > self.sequence:
                return True
        return False

    def derive(self, received: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        """The gradient for each of `wanted`, which is `edges` with some left out."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop the saved tensors."""


class AccumulationNode(GradNode):
    """The end of the graph at a leaf. Its stack is where the leaf began to want a gradient."""

    phase = "accumulation"

    def __init__(self, leaf: Tensor, stack: RawStack) -> None:
        super().__init__((), (leaf,), stack)
        self.leaf = weakref.ref(leaf)

    def name(self) -> str:
        return "GradNodeAccumulation"

    def derive(self, received: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        return ()


class HookHandle:
    def __init__(self, node: GradNode) -> None:
        self._node = weakref.ref(node)

    def remove(self) -> bool:
        """Remove the hook, and say whether it was still there."""
        node = self._node()
        return bool(node and node.hooks and node.hooks.pop(self, None))


class Tensor(Lacking, metaclass=ListsPatches):
    """An array that records how it was computed. Make one with `to_tensor`."""

    __slots__ = ("__dict__", "__weakref__", "_array", "_dtype", "_edge", "_storage")
    _array: Array
    _dtype: DType
    _edge: Edge | None
    """None exactly when `stop_gradient` is set."""
    _storage: Storage | None
    """Made at the first view or write, which most tensors never see."""
    _parked: Edge | None = None
    """The edge to go back to when `stop_gradient` is cleared."""
    _grad: Tensor | None = None
    _cleared: tuple[Shape, DType, Place] | None = None
    """Stands for a `grad` of zeros until that is read. A backward pass usually comes first."""

    name = ""
    persistable = False
    # Makes `array * tensor` call our reflected operator.
    __array_priority__ = 1000

    if TYPE_CHECKING:
        __add__: ClassVar[_Binary]
        __radd__: ClassVar[_Binary]
        __sub__: ClassVar[_Binary]
        __rsub__: ClassVar[_Binary]
        __mul__: ClassVar[_Binary]
        __rmul__: ClassVar[_Binary]
        __truediv__: ClassVar[_Binary]
        __rtruediv__: ClassVar[_Binary]
        __floordiv__: ClassVar[_Binary]
        __mod__: ClassVar[_Binary]
        __pow__: ClassVar[_Binary]
        __rpow__: ClassVar[_Binary]
        __matmul__: ClassVar[_Binary]
        __and__: ClassVar[_Binary]
        __or__: ClassVar[_Binary]
        __xor__: ClassVar[_Binary]
        __lt__: ClassVar[_Binary]
        __le__: ClassVar[_Binary]
        __gt__: ClassVar[_Binary]
        __ge__: ClassVar[_Binary]
        __neg__: ClassVar[Callable[[Tensor], Tensor]]
        __invert__: ClassVar[Callable[[Tensor], Tensor]]
        __getitem__: ClassVar[Callable[[Tensor, Any], Tensor]]
        __setitem__: ClassVar[Callable[[Tensor, Any, Any], None]]
        T: Tensor
        mT: Tensor

        def __eq__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __ne__(self, other: object) -> Tensor: ...  # type: ignore[override]
        def __hash__(self) -> int: ...
        def __getattr__(self, method: str) -> Callable[..., Tensor]: ...

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Make a tensor with to_tensor(data), not with Tensor(data)")

    @property
    def _shape(self) -> Shape:
        shape: Shape = self._array.shape
        return shape

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def ndim(self) -> int:
        count: int = self._array.ndim
        return count

    @property
    def size(self) -> int:
        count: int = self._array.size
        return count

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def place(self) -> Place:
        return CPU if type(self._array) is np.ndarray else GPU

    @property
    def inplace_version(self) -> int:
        return self._storage.version if self._storage else 0

    def dim(self) -> int:
        return self.ndim

    def element_size(self) -> int:
        return self._dtype.itemsize

    def is_floating_point(self) -> bool:
        return self._dtype.is_floating

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("A tensor with no axes has no len() and cannot be iterated")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    # The backward graph

    @property
    def stop_gradient(self) -> bool:
        return self._edge is None

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._before_change()
        if stop:
            if not self.is_leaf:
                self._cut("stop_gradient", self)
            elif installed and self._edge is not None:
                notify("frozen", self)
            self._edge, self._parked = None, self._edge or self._parked
        elif self._edge is None:
            self._edge = self._parked or (AccumulationNode(self, capture(sys._getframe(1))), 0)

    @property
    def grad_fn(self) -> GradNode | None:
        return self._edge[0] if self._edge else None

    @property
    def is_leaf(self) -> bool:
        return self._edge is None or isinstance(self._edge[0], AccumulationNode)

    @property
    def grad(self) -> Tensor | None:
        if self._cleared is not None:
            shape, dtype, place = self._cleared
            zeros = (
                np.zeros(shape, dtype.numpy) if place is CPU else backend().filled(shape, 0, dtype)
            )
            self._grad, self._cleared = wrap(zeros), None
        return self._grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            if not isinstance(gradient, Tensor):
                raise TypeError(f"grad must be a Tensor or None, not {type(gradient).__name__}")
            if gradient.shape != self.shape:
                raise ValueError(f"A grad of shape {gradient.shape} does not fit {self.shape}")
        self._before_change()
        self._grad = gradient
        self._cleared = None

    def register_hook(self, hook: Hook) -> HookHandle:
        """Call `hook` with this tensor's gradient. A tensor that it returns replaces that."""
        node, index = self._needs_gradient("register_hook")
        if not callable(hook):
            raise TypeError(f"A hook must be callable, not {type(hook).__name__}")
        handle = HookHandle(node)
        node.hooks = {**(node.hooks or {}), handle: (index, hook)}
        return handle

    def retain_grads(self) -> None:
        """Keep `grad` for a tensor that is not a leaf."""
        node, index = self._needs_gradient("retain_grads")
        if not self.is_leaf:
            node.retained = {**(node.retained or {}), index: weakref.ref(self)}

    def _needs_gradient(self, action: str) -> Edge:
        if self._edge is None:
            raise RuntimeError(f"{action} needs a tensor whose stop_gradient is False")
        if (region := self._edge[0].region) is not None:
            region.expand(f"{action} was called on its result")
        return self._edge

    @graph_op
    def detach(self) -> Tensor:
        """The same storage, outside the graph."""
        return self._cut("detach", self._alias())

    @property
    def data(self) -> Tensor:
        return self._cut("data", self._alias())

    @data.setter
    def data(self, other: Tensor) -> None:
        """Take over `other`'s storage, shape and dtype."""
        self._before_change()
        self._shared().expand_readers()
        self._array, self._dtype, self._storage = other._array, other._dtype, other._shared()
        self._refit_leaf()
        if self.is_leaf:
            other._cut("to_tensor", self)

    def _refit_leaf(self) -> None:
        edge = self._edge or self._parked
        if edge is not None and isinstance(edge[0], AccumulationNode):
            edge[0].outputs = [(self._array.shape, self._dtype)]

    def _shared(self) -> Storage:
        if self._storage is None:
            self._storage = Storage()
        return self._storage

    def _alias(self, edge: Edge | None = None) -> Tensor:
        alias = object.__new__(Tensor)
        alias._array, alias._dtype = self._array, self._dtype
        alias._edge, alias._storage = edge, self._shared()
        return alias

    def _before_change(self) -> None:
        """Let `state.undo` restore everything about this tensor but its elements."""
        if state.undo is None:
            return
        data = self._array, self._dtype, self._shared()
        graph = self._edge, self._parked, self._grad, self._cleared

        def restore() -> None:
            self._array, self._dtype, self._storage = data
            self._edge, self._parked, self._grad, self._cleared = graph
            self._refit_leaf()

        state.undo.append(restore)

    # Reading the data

    def _read(self) -> Array:
        """The elements on the host, for the engine's own use: no cut is reported."""
        if installed:
            notify("read", self)
        return self._array if type(self._array) is np.ndarray else backend().download(self._array)

    def _duplicate(self) -> Tensor:
        """A copy on the same device, made by no op and outside the graph."""
        return wrap(self._array.copy() if self.place is CPU else backend().copy(self._array))

    def _cut(self, how: str, result: _Result) -> _Result:
        if installed:
            notify("cut", self, how, result)
        return result

    def _only_element(self, action: str) -> Any:
        if self._array.size != 1:
            raise ValueError(f"{action} needs a tensor with one element, not shape {self.shape}")
        return self._read().item()

    def numpy(self) -> np.ndarray[Any, Any]:
        """A copy of the elements."""
        copied: np.ndarray[Any, Any] = self._read().copy()
        return self._cut("numpy", copied)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("A tensor's elements cannot be had as an array without a copy")
        return self._cut("numpy", np.array(self._read(), dtype, order="C"))

    def item(self, *index: int) -> Any:
        value = self._read().item(*index) if index else self._only_element("item()")
        return self._cut("item", value)

    def tolist(self) -> Any:
        return self._cut("tolist", self._read().tolist())

    def __float__(self) -> float:
        return self._cut("float", float(self._only_element("float()")))

    def __int__(self) -> int:
        return int(self._only_element("int()"))

    def __index__(self) -> int:
        if self._dtype.is_floating:
            raise TypeError(f"A {self._dtype.name} tensor cannot be used as an integer")
        return int(self._only_element("Use as an integer"))

    def __bool__(self) -> bool:
        return bool(self._only_element("A truth value"))

    def __format__(self, spec: str) -> str:
        if self.ndim == 0 or (spec and self.size == 1):
            return format(self._read().item(), spec)
        return super().__format__(spec)

    def __repr__(self) -> str:
        values = self._read()
        shown = values.astype(np.float32) if self._dtype is bfloat16 else values
        margin = " " * len("Tensor(")
        return (
            f"Tensor(shape={self.shape}, dtype={self._dtype.name}, place={self.place}, "
            f"stop_gradient={self.stop_gradient},\n"
            f"{margin}{np.array2string(shown, separator=', ', prefix=margin)})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles are leaves with their own storage and no gradient."""
        graph = ("_parked", "_grad", "_cleared")
        extras = {name: value for name, value in vars(self).items() if name not in graph}
        return _rebuild, (type(self), self._read(), self.stop_gradient, self.place), extras


def wrap(array: Array, kind: type[Tensor] = Tensor) -> Tensor:
    """A tensor that takes ownership of `array`."""
    tensor = object.__new__(kind)
    tensor._array, tensor._dtype = array, BY_NUMPY[array.dtype]
    tensor._edge = tensor._storage = None
    return tensor


def _rebuild(kind: type[Tensor], array: Array, stop_gradient: bool, place: Place) -> Tensor:
    array = array.astype(as_dtype(array.dtype).numpy)
    tensor = wrap(array if as_place(place) is CPU else backend().upload(array), kind)
    tensor.stop_gradient = stop_gradient
    return tensor


class Parameter(Tensor):
    """A leaf that a layer owns and an optimizer updates. It shares the storage of `data`."""

    __slots__ = ()
    persistable = True
    _numbers = itertools.count()

    def __init__(self, data: Tensor, trainable: bool = True, name: str | None = None) -> None:
        self._array, self._dtype, self._storage = data._array, data._dtype, data._shared()
        self._edge = None
        self.name = name or f"param_{next(self._numbers)}"
        self.trainable = trainable
        data._cut("to_tensor", self)
        if installed:
            notify("parameter_made", self)

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def describe(tensor: Tensor) -> str:
    """Like `float32[2, 3]`."""
    return f"{tensor._dtype.name}{tensor.shape}"
