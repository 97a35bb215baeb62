"""Watches what `torch.compile` returns, for uses that leave the model uncompiled."""

import functools
import itertools
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, MethodType
from typing import Any

import torch

from sot_notebook.producers.compiler.recorder import CompileRecorder
from sot_notebook.producers.compiler.wrapping import code_of, drops_result, result_dropped
from sot_notebook.producers.torch import FOLDER, LAYERS, exemption
from sot_notebook.producers.torch.dynamo import causes
from sot_notebook.producers.torch.exemption import exempt
from sot_notebook.support.frames import calling_frame, running_frames
from sot_notebook.support.layers import descendants
from sot_notebook.support.patches import Function, Watching
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import users_running_line

_EVAL_FRAME = "torch._dynamo.eval_frame"
_CAPABILITY = "Uses of compiled models"
_MAX_EVENTS = 200_000
"""How many calls and returns to wait for a method to run its model."""


class WrapperWatch:
    """Finds a result that is dropped, one made in each turn, and a method that bypasses it."""

    def __init__(self, recorder: CompileRecorder) -> None:
        self._recorder = recorder
        self._patches = recorder.patches
        self._followed: set[tuple[Location, str]] = set()
        self._profiler: Function | None = None
        self._made_at: Location | None = None
        self._is_idle = False
        """Whether it is known that no wrapper has been called."""

    def attach(self) -> None:
        if not all(self._patches.find(name, _CAPABILITY) for name in exemption.NEEDS):
            return
        self._patches.defer(self._stop_following)
        self._after("OptimizeContext.__call__", self._wrapped)
        self._after("OptimizedModule.__getattr__", self._got_attribute)
        switch = f"{_EVAL_FRAME}:_callback_from_stance"
        self._is_idle = self._patches.watch(switch, _CAPABILITY, self._switched)

    def idle_wrapper(self) -> Location | None:
        """The line that made a wrapper in this run, if no wrapper at all was called."""
        return self._made_at if self._is_idle else None

    def _switched(self, callback: object) -> Watching:
        self._is_idle &= callback is None
        yield

    def _after(self, target: str, listener: Callable[..., None]) -> None:
        """Like `Patches.watch`, for a function that may be called while Dynamo is on."""
        attempt = self._patches.attempt
        tell = exempt(lambda *args: attempt(_CAPABILITY, listener, *args), with_callees=True)

        def make(original: Function) -> Function:
            @functools.wraps(original)
            def watched(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                tell(result, *args)
                return result

            return exempt(watched)

        self._patches.replace(f"{_EVAL_FRAME}:{target}", _CAPABILITY, make)

    def _wrapped(self, wrapper: object, context: object, target: object) -> None:
        # Dynamo comes here again for a module's `forward`, and `Module.compile` works in place.
        entry = calling_frame()
        caller, line = calling_frame(skip=FOLDER), users_running_line()
        if line is None or entry.f_code.co_filename != torch.__file__:
            return
        self._made_at = line
        is_module = issubclass(type(target), torch.nn.Module)
        if code := code_of(getattr(type(target), "forward", None) if is_module else target):
            self._recorder.log.rewrapping.wrapped(code, line, "torch.compile")
        if entry.f_back is caller and drops_result(caller):
            self._recorder.fall_back(result_dropped("torch.compile"), line)

    def _got_attribute(self, found: object, wrapper: Any, name: str) -> None:
        if type(found) is not MethodType or type(found.__func__) is not FunctionType:
            return
        model, line = found.__self__, users_running_line()
        if model is not wrapper._modules["_orig_mod"] or line is None or _is_compiling():
            return
        # Only a profiler's hook can see the calls that follow, and the user may be using it.
        if (line, name) not in self._followed and sys.getprofile() in (None, self._profiler):
            self._followed.add((line, name))
            self._follow(found, name, line)

    def _follow(self, method: MethodType, name: str, line: Location) -> None:
        """Report the method if it runs the model or a part of it, as `generate` does."""
        model, code = method.__self__, method.__func__.__code__
        parts = {id(layer) for layer, _ in descendants(model, LAYERS.sublayers)}
        events, call, ran = itertools.count(), None, set()

        def on_event(frame: FrameType, event: str, argument: object) -> None:
            nonlocal call
            if event == "call" and call is None and frame.f_code is code:
                call = frame
            elif event == "call" and call is not None and frame.f_code is LAYERS.call:
                ran.update(parts & {id(frame.f_locals["self"])})
            has_ended = event == "return" and frame is call
            if id(model) in ran or has_ended or next(events) > _MAX_EVENTS:
                call = None
                self._stop_following()
                if ran and not _has_compiled_forward(model):
                    cause = causes.of_original_method(name, calls_forward=id(model) in ran)
                    self._patches.attempt(_CAPABILITY, self._recorder.fall_back, cause, line)

        self._profiler = exempt(on_event, with_callees=True)
        sys.setprofile(self._profiler)

    def _stop_following(self) -> None:
        if self._profiler is not None and sys.getprofile() is self._profiler:
            sys.setprofile(None)
        self._profiler = None


def _is_compiling() -> bool:
    return any(frame.f_code.co_name == "compile_wrapper" for frame in running_frames())


def _has_compiled_forward(model: object) -> bool:
    fields = vars(model)
    is_wrapped = hasattr(fields.get("forward"), "_torchdynamo_orig_callable")
    return is_wrapped or fields.get("_compiled_call_impl") is not None
