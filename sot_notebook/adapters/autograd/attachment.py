"""Patches whose own work neither the framework, its compiler nor the patches themselves can see."""

import inspect
import os
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ClassMethodDescriptorType, FrameType, FunctionType
from typing import Any, NamedTuple, ParamSpec, Protocol, TypeVar

from sot_notebook.adapters.patches import Function, Patches
from sot_notebook.trace.stacks import RawStack, capture, is_own

P = ParamSpec("P")
T = TypeVar("T")


class Host(Protocol):
    """What a framework must do to leave our code alone."""

    def set_compiler(self, callback: Any, /) -> Any:
        """Install the callback that compiles each new frame, and return the previous one."""

    def exempt(self, function: Function) -> None:
        """Keep the compiler from a function's own frame, but not from those that it calls."""

    def unseen(self) -> AbstractContextManager[object]:
        """Hides tensor operations from whatever else is watching them."""

    def is_observed_thread(self) -> bool: ...


class _Thread(threading.local):
    busy = False


_thread = _Thread()


class _Swap(NamedTuple):
    owner: object
    name: str
    original: object
    """`None` when the owner only inherited it."""
    replacement: object


class Attachment(Patches):
    """A fault goes to `faults`, which ends the diagnosis: half a record could blame wrongly."""

    def __init__(self, note: Callable[[str], None], faults: list[Exception], host: Host) -> None:
        super().__init__(note)
        self._faults = faults
        self._host = host
        self._set_compiler = host.set_compiler
        self._swaps: list[_Swap] = []
        self._recording = False
        host.exempt(Attachment.attempt)

    def attempt(
        self, capability: str, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None:
        if self._ended or _thread.busy:
            return None
        compiler = self._set_compiler(None)
        try:
            _thread.busy = True
            if not self._host.is_observed_thread():
                return None
            with self._host.unseen():
                return function(*args, **kwargs)
        except Exception as fault:
            if os.environ.get("SOT_NOTEBOOK_RAISE_FAULTS"):
                raise
            if not self._faults:
                self._faults.append(fault.with_traceback(None))
            return None
        finally:
            _thread.busy = False
            self._set_compiler(compiler)

    def replace(self, target: str, capability: str, make: Callable[[Function], Any]) -> bool:
        """Also takes a class method, whose replacement is then given the class first."""
        if self.find(target, capability) is None:
            return False
        holder, _, name = target.replace(":", ":.").rpartition(".")
        owner = pkgutil.resolve_name(holder.replace(":.", ":"))
        stored, own = inspect.getattr_static(owner, name), vars(owner).get(name)
        of_class = isinstance(stored, ClassMethodDescriptorType)
        replacement: Any = make(stored)
        if isinstance(replacement, FunctionType):
            self._host.exempt(replacement)
        replacement = classmethod(replacement) if of_class else replacement
        if self._recording:
            self._swaps.append(_Swap(owner, name, own, replacement))
        return super().replace(target, capability, lambda _: replacement)

    @contextmanager
    def liftable(self) -> Iterator[None]:
        """The patches made in this block are those that `lifted` takes off."""
        self._recording = True
        yield
        self._recording = False

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """A compiler guards on the functions that it meets, so it must meet the originals."""
        swaps = [s for s in self._swaps if vars(s.owner).get(s.name) is s.replacement]
        try:
            for owner, name, original, _ in swaps:
                if original is None:
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)
            yield
        finally:
            for owner, name, _, replacement in () if self._ended else swaps:
                setattr(owner, name, replacement)


def calling_frame() -> FrameType:
    """The innermost frame that is not ours."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_own(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def calling_stack() -> RawStack:
    return capture(calling_frame())
