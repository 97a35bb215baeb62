"""Holds Ctrl-C back while the machinery runs, so that it arrives at one of the user's lines."""

import signal
import threading
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import Any

from sot_notebook.engine.interpreter import standin

# The public functions convert to and from enums, which costs more than a cached call.
_signal: Any = signal._signal  # type: ignore[attr-defined]


class Interrupts:
    """A context in which SIGINT is noted, not handled, unless a real call is running.

    `loop` is the code that drives the machine, and `real_call` the code that makes real calls.
    A second interrupt is never held back.
    """

    __slots__ = ("_handler", "_loop", "_real_call", "pending")

    def __init__(self, loop: CodeType, real_call: CodeType) -> None:
        self._loop = loop
        self._real_call = real_call
        self._handler: Callable[[int, FrameType | None], Any] | None = None
        self.pending = False

    def __enter__(self) -> "Interrupts":
        handler = _signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            self._handler = handler
            _signal.signal(signal.SIGINT, self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._handler is not None and _signal.getsignal(signal.SIGINT) is self:
            _signal.signal(signal.SIGINT, self._handler)
        if self.pending:
            self.deliver()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.pending or not self._in_machinery(frame):
            self.deliver(frame)
        else:
            self.pending = True

    def deliver(self, frame: FrameType | None = None) -> None:
        """Run the handler that was there before, which normally raises KeyboardInterrupt."""
        self.pending = False
        handler = self._handler
        while isinstance(handler, Interrupts):
            handler = handler._handler
        assert handler is not None
        handler(signal.SIGINT, frame)

    def _in_machinery(self, frame: FrameType | None) -> bool:
        entered = False
        while frame is not None and frame.f_code is not self._loop:
            if frame.f_code is self._real_call:
                return not entered
            entered = frame.f_code is standin.call_from.__code__
            frame = frame.f_back
        return frame is not None
