"""The function mode through which PyTorch shows us each forward call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sot_notebook.diagnosis.events import CutKind, Tensor
from sot_notebook.producers.autograd.arguments import OpCall, tensors_in, traits_of
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.torch.backward.reader import OPS, grad_fn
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
_BEFOREHAND = frozenset({"_set_grad_enabled", "register_hook", "detach_"})
_RESULTLESS = frozenset({*_EXPORTS, "__setitem__", "__set__"})
_RESULTS = (torch.Tensor, tuple, list)


class FunctionMode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Passes each call on unchanged, and then reports it."""

    def __init__(
        self, attachment: Attachment, forward: ForwardReporter, hooking: Callable[[Tensor], None]
    ) -> None:
        super().__init__()
        self._attempt = attachment.attempt
        self._forward = forward
        self._hooking = hooking
        self._seen: WeakIdentityMap[bool] = WeakIdentityMap()
        is_tracing()  # If this version cannot tell, fail now and not inside a call of the user's.

    def __torch_function__(
        self,
        function: Function,
        types: object,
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
            self._attempt(_CAPABILITY, self._before, name, args)
        result = function(*args, **kwargs)
        if name in _IGNORED:
            return result
        computed = isinstance(result, _RESULTS) and type(result) is not torch.Size
        if computed or name in _RESULTLESS or name.startswith("_foreach"):
            self._attempt(_CAPABILITY, self._after, name, function, args, kwargs, result)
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

    def _before(self, name: str, args: tuple[Any, ...]) -> None:
        if is_tracing() or not args:
            return
        if name == "_set_grad_enabled":
            self._forward.switching(args[0])
        elif name == "register_hook":
            self._hooking(args[0])
        else:
            self._forward.cut(args[0], "detach", args[0])

    def _after(
        self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        forward, assigning = self._forward, name == "__set__"
        if is_tracing():
            return
        if forward.switch is None and torch.is_inference_mode_enabled():
            forward.switch = []
        if assigning:
            if getattr(function.__self__, "__name__", "") == "data":
                forward.overwritten(*args)
        elif name in _EXPORTS:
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
            forward.op(OpCall(traits_of(name, OPS), function, args, kwargs), result)
        if type(result) is torch.Tensor and not result.requires_grad:
            self._seen[result] = True

    def _find_arrays(self, args: tuple[Any, ...]) -> None:
        """`from_numpy` passes no mode. Its tensors are known by memory that cannot be resized."""
        for tensor in tensors_in(args, torch.Tensor, depth=2):
            if type(tensor) is torch.Tensor and not (grad_fn(tensor) or self._seen.get(tensor)):
                self._seen[tensor] = True
                if torch._C._has_storage(tensor) and not tensor.untyped_storage().resizable():
                    self._forward.created(tensor)


def is_tracing() -> bool:
    """Whether the tensors at hand belong to a compiler, a tracer or a `torch.func` transform."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )
