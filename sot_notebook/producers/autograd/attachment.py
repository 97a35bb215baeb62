"""Patches a framework so that neither it, its compiler nor the patches see our own work."""

import abc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ClassMethodDescriptorType, MethodType
from typing import Any, ParamSpec, TypeVar

from sot_notebook.support.faults import FaultGuard
from sot_notebook.support.patches import Function, Idle, Patch, Patches, Watcher

P = ParamSpec("P")
T = TypeVar("T")
_NOTHING = nullcontext()


class Isolation(abc.ABC):
    """How to keep one framework's compiler and function modes from seeing our code."""

    def __init__(self, set_compiler: Callable[[Any], Any]) -> None:
        self.set_compiler = set_compiler
        """Installs the callback that compiles each new frame, and returns the previous one."""
        self.threads = {threading.get_ident()}

    def exempt(self, function: Function) -> Function:
        """The function, with its own frame kept from the compiler but not those that it calls."""
        return function

    def unseen(self) -> AbstractContextManager[object]:
        """Hides tensor operations from whatever else is watching them."""
        return _NOTHING

    @abc.abstractmethod
    def is_observed_thread(self) -> bool:
        """Whether this thread runs eagerly, as one of the run's `threads` or for one of them."""


class _ThreadState(threading.local):
    """Whether this thread is in a watcher now, whose own tensor ops must not be reported."""

    busy = False
    only: "Attachment | None" = None
    """The diagnosis that is replaying a step, which no other must see."""


_thread = _ThreadState()
_one_at_a_time = threading.RLock()
"""Checks know nothing of threads, so watchers take turns. The program's own code does not."""

if hasattr(os, "register_at_fork"):  # A forked worker lacks the thread that would release it.
    os.register_at_fork(after_in_child=_one_at_a_time._at_fork_reinit)  # type: ignore[attr-defined]


class Attachment(Patches):
    """The patches of one diagnosis. They stay in force after a fault, which `guard` reports."""

    def __init__(
        self, note: Callable[[str], None], guard: FaultGuard, isolation: Isolation
    ) -> None:
        super().__init__(note)
        self._guard = guard
        self._isolation = isolation
        self._set_compiler = isolation.set_compiler
        self._liftable: list[Patch] = []
        self._collecting = False
        self.exempt = isolation.exempt
        self.attempt = MethodType(isolation.exempt(Attachment.attempt), self)  # type: ignore[method-assign]

    def attempt(
        self, capability: str, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
    ) -> T | None:
        if self._ended or _thread.busy or _thread.only not in (None, self):
            return None
        compiler = self._set_compiler(None)
        try:
            _thread.busy = True
            if not self._isolation.is_observed_thread():
                return None
            with _one_at_a_time, self._isolation.unseen():
                return self._guard.call(function, *args, **kwargs)
        finally:
            _thread.busy = False
            self._set_compiler(compiler)

    def attempt_quickly(self, function: Callable[..., T], *args: object) -> T | None:
        """For code that every cheap op runs, which computes nothing and reports to no check."""
        if self._ended or _thread.busy or _thread.only is not None:
            return None
        try:
            _thread.busy = True
            return self._guard.call(function, *args)
        finally:
            _thread.busy = False

    def watched(
        self, original: Function, capability: str, watcher: Watcher, unless: Idle = None
    ) -> Any:
        """Also takes a class method that is written in C. The watcher is given the class first."""
        watched = self._isolation.exempt(super().watched(original, capability, watcher, unless))
        return classmethod(watched) if isinstance(original, ClassMethodDescriptorType) else watched

    def replace_in(self, owner: object, name: str, make: Callable[[Any], object]) -> Patch:
        patch = super().replace_in(owner, name, make)
        if self._collecting:
            self._liftable.append(patch)
        return patch

    @contextmanager
    def observing_own_calls(self) -> Iterator[None]:
        """Inside a watcher, have the patches report its calls as they would the program's."""
        _thread.busy, _thread.only = False, self
        _one_at_a_time.release()  # A device's thread will need it.
        try:
            yield
        finally:
            _one_at_a_time.acquire()
            _thread.busy, _thread.only = True, None

    @contextmanager
    def including_this_thread(self) -> Iterator[None]:
        self._isolation.threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._isolation.threads.discard(threading.get_ident())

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
