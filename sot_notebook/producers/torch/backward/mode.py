"""The function mode through which PyTorch shows us each forward call."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, wraps
from types import MethodWrapperType
from typing import Any, Literal

import torch

from sot_notebook.diagnosis.events import CutKind, Tensor
from sot_notebook.producers.autograd.arguments import OpCall, tensors_in, traits_of
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.entries import Entry, is_usual
from sot_notebook.producers.autograd.forward import FORWARD_CALLS, ForwardReporter
from sot_notebook.producers.autograd.tape import Tape
from sot_notebook.producers.torch.backward import taped_calls
from sot_notebook.producers.torch.backward.reader import OPS, TorchReader, grad_fn, outside_mode
from sot_notebook.producers.torch.backward.values import is_distributed
from sot_notebook.support.frames import calling_frame, calling_stack
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import WeakIdentityMap

POP_MODE = "torch.overrides:_pop_mode_temporarily"
_EXPORTS: dict[str, CutKind] = {
    "item": "item",
    "tolist": "item",
    "__float__": "item",
    "numpy": "numpy",
    "__array__": "numpy",
}
_CONSTRUCTORS = {"tensor": 0, "as_tensor": 0, "asarray": 0, "new_tensor": 1}
"""With the position of their data."""
# These compute nothing, or give memory that holds whatever was there before.
_IGNORED = frozenset(
    {"empty", "empty_like", "empty_strided", "new_empty", "requires_grad_", "share_memory_"}
    | {"backward", "grad", "_grad", "_base", "__deepcopy__", "__reduce_ex__", "detach_"}
)
_BEFOREHAND = frozenset(
    {"_set_grad_enabled", "detach_", "requires_grad_", "__set__"}
    | {"register_hook", "register_post_accumulate_grad_hook"}
)
_RESULTLESS = frozenset({*_EXPORTS, "__setitem__"})
_FUSED_STEPS = frozenset({"_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_"})
_CONVERSIONS = frozenset({"data", "detach", "contiguous", "clone", "pin_memory", "type_as"})
"""With the casts, these give a tensor's own values back."""
_WATCHED_ATTRIBUTES = frozenset({*taped_calls.TAPED_ATTRIBUTES, "grad", "requires_grad"})
_NOTED = frozenset({*_EXPORTS, *_CONSTRUCTORS})
"""A replay reports these calls again, and does not repeat them."""
_UNTAPED = frozenset(
    {*_NOTED, "backward", "grad", "register_hook", "retain_grad", "_set_grad_enabled"}
)
_INERT = frozenset(
    {"size", "dim", "numel", "stride", "is_complex", "is_floating_point", "is_contiguous"}
    | {"__len__", "__bool__", "__int__", "__index__", "__repr__", "__format__", "data_ptr"}
    | {"_record_function_enter_new", "_record_function_exit"}
    | {"_record_function_exit._RecordFunction"}
)
"""These only answer a question, or mark a range for the profiler."""
_OPTIMIZER_FOLDER = TorchReader.optimizer_folder
_RESULTS = (torch.Tensor, tuple, list)
_mode_count, _mode_at = torch._C._len_torch_function_stack, torch._C._get_function_stack_at


class FunctionMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Passes each call on unchanged, and then reports it."""

    def __init__(
        self,
        attachment: Attachment,
        reader: TorchReader,
        forward: ForwardReporter,
        hooking: Callable[[Tensor], None],
    ) -> None:
        super().__init__()
        self._attempt = attachment.attempt
        self._quickly = forward.monitor.guard.call
        """Enough for the tape's own work, since the mode is off while it handles a call."""
        self._writes, self._original = reader.writes, reader.original
        self._forward = forward
        self._monitor = forward.monitor
        self._hooking = hooking
        self._seen: WeakIdentityMap[bool] = WeakIdentityMap()
        is_tracing()  # If this version cannot tell, fail now and not inside a call of the user's.

    def __torch_function__(
        self,
        function: Function,
        types: Sequence[type],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        tape = self._forward.tape
        if type(function) is MethodWrapperType:  # An attribute is read or set.
            attribute = getattr(function.__self__, "__name__", "")
            if attribute not in _WATCHED_ATTRIBUTES:
                return function(*args, **kwargs)
            if attribute == "grad" and (len(args) == 1 or args[1] is None):
                if (gradient := function(*args)) is not None and tape is not None:
                    tape.mark_gradient(gradient)
                return gradient
        elif tape is not None and self._monitor.is_paused:
            route = _route_while_paused(function)
            writes = kwargs and (kwargs.get("inplace") or kwargs.get("out") is not None)
            # Another mode would see the tape's own calls.
            if route == "usual" and not (writes or _mode_count()):
                result, frame = function(*args, **kwargs), outside_mode(sys._getframe(1))
                if not self._quickly(tape.add_usual, function, args, kwargs, result, frame):
                    self._attempt(FORWARD_CALLS, self._tape_late, function, args, kwargs, result)
                return result
            if route == "grad_mode":
                outer = sys._getframe(1).f_back  # An optimizer's own ops need no such line.
                if not (outer and outer.f_code.co_filename.startswith(_OPTIMIZER_FOLDER)):
                    self._quickly(self._forward.switching, *args)
                return function(*args, **kwargs)
        if (name := getattr(function, "__name__", "")) in _INERT:
            return function(*args, **kwargs)
        is_taped = name not in _UNTAPED
        if name == "__get__":
            name = getattr(getattr(function, "__self__", None), "__name__", "")
            is_taped = name in taped_calls.TAPED_ATTRIBUTES
        if name in _BEFOREHAND:
            overwrites = self._attempt(FORWARD_CALLS, self._before, name, function, args, kwargs)
        entry = None
        if is_taped and self._forward.tape is not None:
            entry = self._attempt(FORWARD_CALLS, self._taping, name, function, args, kwargs)
        result = function(*args, **kwargs)
        if entry is not None and tape is not None:
            self._attempt(FORWARD_CALLS, self._taped, tape, entry, name, function, args, result)
        if name == "__set__" and overwrites:
            self._attempt(FORWARD_CALLS, self._forward.overwritten, *args)
        is_followed = self._monitor.follows_ops or (tape is not None and name in _NOTED)
        if name in _IGNORED or not is_followed:
            return result
        if not self._monitor.explains_faults and _is_called_by_optimizer():
            return result
        computed = isinstance(result, _RESULTS) and type(result) is not torch.Size
        if computed or name in _RESULTLESS or name.startswith(("_foreach", "_fused")):
            self._attempt(FORWARD_CALLS, self._after, name, function, types, args, kwargs, result)
        return result

    def off_while_paused(self, function: Function) -> Function:
        """Wrap a function of PyTorch's own, none of whose calls belongs on a tape."""

        @wraps(function)
        def passed_over(*args: Any, **kwargs: Any) -> Any:
            count = _mode_count() if self._monitor.is_paused else 0
            if not count or _mode_at(count - 1) is not self:
                return function(*args, **kwargs)
            try:
                torch._C._pop_torch_function_stack()
                return function(*args, **kwargs)
            finally:
                torch._C._push_on_torch_function_stack(self)

        return passed_over

    def is_on(self) -> bool:
        return id(self) in map(id, map(_mode_at, range(_mode_count())))

    def switch(self, on: bool) -> None:
        """Join or leave this thread's stack of modes, wherever in it we are."""
        modes = [self] * on
        for _ in range(_mode_count()):
            if (mode := torch._C._pop_torch_function_stack()) is not self:
                modes.append(mode)
        for mode in reversed(modes):
            torch._C._push_on_torch_function_stack(mode)

    @contextmanager
    def switched(self, on: bool) -> Iterator[None]:
        was_on = self.is_on()
        try:
            self.switch(on)
            yield
        finally:
            self.switch(was_on)

    def _before(
        self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> bool:
        """Return whether the call will give a tensor other values, as `tensor.data = ...` may."""
        if is_tracing() or not args:
            return False
        if name == "__set__":
            name = getattr(function.__self__, "__name__", "")
        if name == "data":
            self._forward.overwriting(args[0])
            return self._assigning(*args)
        if name == "grad":
            self._forward.gradient_assigned(args[1])
        if name in ("requires_grad", "requires_grad_"):
            if any(flag is False for flag in (*args[1:], *kwargs.values())):
                self._forward.freezing(args[0])
        elif name == "_set_grad_enabled":
            self._forward.switching(args[0])
        elif name == "register_hook":
            self._forward.hooking(args[0])
            self._hooking(args[0])
        elif name == "register_post_accumulate_grad_hook":
            self._forward.hooking(args[0])
        elif name == "detach_":
            self._forward.cut(args[0], "detach", args[0])
        return False

    def _tape_late(self, function: Any, args: Any, kwargs: dict[str, Any], result: object) -> None:
        name, tape = function.__name__, self._forward.tape
        if tape is not None and (entry := self._taping(name, function, args, kwargs)):
            taped_calls.end(tape, entry, name, args, result)

    def _taping(
        self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Entry | None:
        tape = self._forward.recording_tape
        if name == "__set__" and (name := function.__self__.__name__) != "requires_grad":
            return None
        if tape is None or is_tracing():
            return None
        return taped_calls.begin(tape, name, function, args, kwargs)

    def _taped(
        self, tape: Tape, entry: Entry, name: str, function: Any, args: Any, result: object
    ) -> None:
        name = function.__self__.__name__ if name == "__set__" else name
        taped_calls.end(tape, entry, name, args, result)

    def _assigning(self, target: Tensor, source: object) -> bool:
        if isinstance(source, torch.Tensor) and self._writes.is_move(target, source):
            self._writes.note_move(target, source)
            return False
        return True

    def _after(
        self,
        name: str,
        function: Any,
        types: Sequence[type],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Any,
    ) -> None:
        forward, traits = self._forward, traits_of(name, OPS)
        if is_tracing():
            return
        if forward.thread.switch is None and torch.is_inference_mode_enabled():
            forward.thread.switch = []
        if name in _FUSED_STEPS:
            self._writes.note_fused_step(args[0], calling_stack())
        elif (name in _CONVERSIONS or traits.op.name == "cast") and _are_tensors(args[:1], result):
            self._writes.note_conversion(args[0], result)
        if types and any(map(is_distributed, types)):
            traits = traits._replace(is_pure=False)
        if name in _EXPORTS:
            forward.cut(args[0], _EXPORTS[name])
        elif name in ("detach", "data") and args:
            forward.cut(args[0], "detach", result)
        elif name in _CONSTRUCTORS and grad_fn(result) is None:
            data = [args[_CONSTRUCTORS[name] :][:1], kwargs.get("data")]
            if not any(tensor is result for tensor in args):
                forward.created(result, data)
        else:
            if torch.is_grad_enabled():
                self._find_arrays(args)
            forward.op(OpCall(traits, function, args, kwargs), result)
        if type(result) is torch.Tensor and not result.requires_grad:
            self._seen[result] = True

    def _find_arrays(self, args: Sequence[Any]) -> None:
        """`from_numpy` passes no mode. Its tensors are known by memory that cannot be resized."""
        for tensor in tensors_in(args, torch.Tensor, depth=2):
            if type(tensor) is torch.Tensor and not (grad_fn(tensor) or self._seen.get(tensor)):
                self._seen[tensor], original = True, self._original(tensor)
                if torch._C._has_storage(original) and not original.untyped_storage().resizable():
                    self._forward.created(tensor)


class PoppedMode:
    """Takes the top `TorchFunctionMode` off PyTorch's stack of modes for a block.

    It replaces `POP_MODE`, a slower generator that each of PyTorch's Python functions goes through.
    """

    __slots__ = ("_mode",)

    def __enter__(self) -> object:
        self._mode = torch._C._pop_torch_function_stack()
        return self._mode

    def __exit__(self, *exc_info: object) -> None:
        torch._C._push_on_torch_function_stack(self._mode)


@lru_cache(maxsize=4096)
def _route_while_paused(function: Function) -> Literal["usual", "grad_mode", "other"]:
    """Tell an op with no side effect, and a change of grad mode, from all other calls."""
    name = getattr(function, "__name__", "")
    if name == "_set_grad_enabled":
        return "grad_mode"
    is_special = name in _UNTAPED or name in _BEFOREHAND or name in _IGNORED or name == "__get__"
    is_op = not (is_special or name in _INERT) and taped_calls.is_pure(function)
    return "usual" if is_op and is_usual(traits_of(name, OPS)) else "other"


def _are_tensors(given: Sequence[object], result: object) -> bool:
    return bool(given) and all(isinstance(value, torch.Tensor) for value in (*given, result))


def _is_called_by_optimizer() -> bool:
    return calling_frame().f_code.co_filename.startswith(_OPTIMIZER_FOLDER)


def is_tracing() -> bool:
    """Whether the tensors at hand belong to a compiler, a tracer or a `torch.func` transform."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._guards.TracingContext.try_get()  # A backend is at work.
    )
