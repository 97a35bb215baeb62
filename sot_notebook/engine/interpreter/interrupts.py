"""Holds Ctrl-C back while the machinery runs, so that it arrives at one of the user's lines."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import Any

from sot_notebook.engine.interpreter import standin

# The public functions convert to and from enums, which costs more than a cached call.
_signal: Any = signal._signal  # type: ignore[attr-defined]

_REMIND_AFTER = 0.2


class Interrupts:
    """A context in which SIGINT is noted, not handled, unless a real call is running.

    `loop` is the code that drives the machine, and `real_call` the code that makes real calls.
    A noted interrupt is sent again shortly, in case a long real call has begun by then.
    A second one from the user is never held back.
    """

    __slots__ = ("_handler", "_loop", "_real_call", "_reminded", "_reminder", "pending")

    def __init__(self, loop: CodeType, real_call: CodeType) -> None:
        self._loop = loop
        self._real_call = real_call
        self._handler: Callable[[int, FrameType | None], Any] | None = None
        self._reminder: threading.Timer | None = None
        self._reminded = False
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
        pending = self._settle()
        if self._handler is not None and _signal.getsignal(signal.SIGINT) is self:
            _signal.signal(signal.SIGINT, self._handler)
        if pending or self.pending:  # One may have come since, while this was still the handler.
            self.deliver()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        reminded, self._reminded = self._reminded, False
        if reminded and not self.pending:
            return
        if (self.pending and not reminded) or not self._in_machinery(frame):
            self.deliver(frame)
        else:
            self.pending = True
            self._reminder = threading.Timer(_REMIND_AFTER, self._remind)
            self._reminder.start()

    def _remind(self) -> None:
        self._reminded = True
        if sys.platform == "win32":
            _thread.interrupt_main()
        else:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _settle(self) -> bool:
        """Take the pending interrupt, if there is one, so that no reminder follows."""
        pending, self.pending = self.pending, False
        if self._reminder is not None:
            self._reminder.cancel()
            self._reminder.join()
        return pending

    def deliver(self, frame: FrameType | None = None) -> None:
        """Run the handler that was there before, which normally raises KeyboardInterrupt."""
        self._settle()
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
