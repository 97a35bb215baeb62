"""The function mode through which PyTorch shows us each forward call."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from sot_notebook.diagnosis.events import CutKind, Tensor
from sot_notebook.producers.autograd.arguments import OpCall, tensors_in, traits_of
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.torch.backward.reader import OPS, TorchReader, grad_fn
from sot_notebook.producers.torch.backward.values import is_distributed
from sot_notebook.support.frames import calling_stack
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import WeakIdentityMap

_CAPABILITY = "Forward calls"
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
    {"_set_grad_enabled", "register_hook", "detach_", "requires_grad_", "__set__"}
)
_RESULTLESS = frozenset({*_EXPORTS, "__setitem__"})
_FUSED_STEPS = frozenset({"_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_"})
_CONVERSIONS = frozenset({"data", "detach", "contiguous", "clone", "pin_memory", "type_as"})
"""With the casts, these give a tensor's own values back."""
_RESULTS = (torch.Tensor, tuple, list)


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
        self._writes = reader.writes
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
        name = getattr(function, "__name__", "")
        if name == "__get__":
            name = getattr(getattr(function, "__self__", None), "__name__", "")
        if name in _BEFOREHAND:
            overwrites = self._attempt(_CAPABILITY, self._before, name, function, args, kwargs)
        result = function(*args, **kwargs)
        if name == "__set__" and overwrites:
            self._attempt(_CAPABILITY, self._forward.overwritten, *args)
        if name in _IGNORED or not self._monitor.follows_ops:
            return result
        if not self._monitor.explains_faults and _is_called_by_optimizer():
            return result
        computed = isinstance(result, _RESULTS) and type(result) is not torch.Size
        if computed or name in _RESULTLESS or name.startswith(("_foreach", "_fused")):
            self._attempt(_CAPABILITY, self._after, name, function, types, args, kwargs, result)
        return result

    def is_on(self) -> bool:
        return any(mode is self for mode in torch.overrides._get_current_function_mode_stack())

    def switch(self, on: bool) -> None:
        """Join or leave this thread's stack of modes, wherever in it we are."""
        depth = torch._C._len_torch_function_stack()
        others = [torch._C._pop_torch_function_stack() for _ in range(depth)][::-1]
        for mode in [*(mode for mode in others if mode is not self), *[self] * on]:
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
            return self._assigning(*args)
        if name in ("requires_grad", "requires_grad_"):
            if any(flag is False for flag in (*args[1:], *kwargs.values())):
                self._forward.freezing(args[0])
        elif name == "_set_grad_enabled":
            self._forward.switching(args[0])
        elif name == "register_hook":
            self._hooking(args[0])
        elif name == "detach_":
            self._forward.cut(args[0], "detach", args[0])
        return False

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

    def _find_arrays(self, args: tuple[Any, ...]) -> None:
        """`from_numpy` passes no mode. Its tensors are known by memory that cannot be resized."""
        for tensor in tensors_in(args, torch.Tensor, depth=2):
            if type(tensor) is torch.Tensor and not (grad_fn(tensor) or self._seen.get(tensor)):
                self._seen[tensor] = True
                if torch._C._has_storage(tensor) and not tensor.untyped_storage().resizable():
                    self._forward.created(tensor)


def _are_tensors(given: Sequence[object], result: object) -> bool:
    return bool(given) and all(isinstance(value, torch.Tensor) for value in (*given, result))


def _is_called_by_optimizer() -> bool:
    return sys._getframe(2).f_code.co_filename.startswith(TorchReader.optimizer_folder)


def is_tracing() -> bool:
    """Whether the tensors at hand belong to a compiler, a tracer or a `torch.func` transform."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch._guards.TracingContext.try_get()  # A backend is at work.
    )
