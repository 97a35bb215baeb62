"""Patches whose own work neither the framework, its compiler nor the patches themselves can see."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ClassMethodDescriptorType, FrameType, MethodType
from typing import Any, ParamSpec, Protocol, TypeVar

from sot_notebook.support.frames import RawStack, capture, is_own
from sot_notebook.support.patches import Function, Patch, Patches, Watching

P = ParamSpec("P")
T = TypeVar("T")


class Host(Protocol):
    """What a framework must do to leave our code alone."""

    def set_compiler(self, callback: Any, /) -> Any:
        """Install the callback that compiles each new frame, and return the previous one."""

    def exempt(self, function: Function) -> Function:
        """The function, with its own frame kept from the compiler but not those that it calls."""

    def unseen(self) -> AbstractContextManager[object]:
        """Hides tensor operations from whatever else is watching them."""

    def is_observed_thread(self) -> bool: ...


class _Thread(threading.local):
    busy = False


_thread = _Thread()


class Attachment(Patches):
    """A fault goes to `faults`, which ends the diagnosis: half a record could blame wrongly."""

    def __init__(self, note: Callable[[str], None], faults: list[Exception], host: Host) -> None:
        super().__init__(note)
        self._faults = faults
        self._host = host
        self._set_compiler = host.set_compiler
        self._liftable: list[Patch] = []
        self._collecting = False
        self.attempt = MethodType(host.exempt(Attachment.attempt), self)  # type: ignore[method-assign]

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

    def watched(self, original: Function, capability: str, watcher: Callable[..., Watching]) -> Any:
        """Also takes a class method that is written in C. The watcher is given the class first."""
        watched = self._host.exempt(super().watched(original, capability, watcher))
        return classmethod(watched) if isinstance(original, ClassMethodDescriptorType) else watched

    def replace_in(self, owner: object, name: str, make: Callable[[Any], object]) -> Patch:
        patch = super().replace_in(owner, name, make)
        if self._collecting:
            self._liftable.append(patch)
        return patch

    @contextmanager
    def liftable(self) -> Iterator[None]:
        """The patches made in this block are those that `lifted` takes off."""
        self._collecting = True
        yield
        self._collecting = False

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """A compiler guards on the functions that it meets, so it must meet the originals."""
        patches = [patch for patch in self._liftable if patch.is_on_top]
        try:
            for patch in patches:
                patch.take_off()
            yield
        finally:
            for patch in () if self._ended else patches:
                patch.put_on()


def calling_frame(start: FrameType | None = None) -> FrameType:
    """The innermost frame that is not ours."""
    frame = start or sys._getframe(1)
    while frame.f_back is not None and is_own(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def outside(package: str, frame: FrameType) -> FrameType:
    """The first frame from `frame` outwards that is not the package's."""
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(
        package + "."
    ):
        frame = frame.f_back
    return frame


def calling_stack() -> RawStack:
    return capture(calling_frame())
