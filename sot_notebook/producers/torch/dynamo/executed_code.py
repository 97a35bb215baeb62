"""Which generated code Dynamo ran. Guards run in C++, and only its debugger is told their choice.

An exception in that callback aborts the process, and an interrupt can land in any Python code.
So the callback is a queue's `append`, and listeners are told a moment later.
"""

from collections import deque
from collections.abc import Callable
from types import CodeType

import torch

from sot_notebook.support.patches import Patches, Watching

_SETTER = "torch._C._dynamo.eval_frame:set_bytecode_debugger_callback"
_GRAPH_CALL = "torch._dynamo.eval_frame:_callback_from_stance"
"""Called, with Dynamo off, at the start of each compiled call and of each graph."""

_ran: deque[CodeType] = deque()
_listeners: list[Callable[[CodeType], object]] = []


def listen(patches: Patches, capability: str, listener: Callable[[CodeType], None]) -> None:
    setter = patches.find(_SETTER, capability)
    if setter is None:
        return
    getter = torch._C._dynamo.eval_frame.get_bytecode_debugger_callback
    if getter() not in (None, _ran.append):
        raise RuntimeError("Dynamo's bytecode debugger is in use")

    def guarded(code: CodeType) -> None:
        patches.attempt(capability, listener, code)

    def leave() -> None:
        _listeners[:] = [other for other in _listeners if other is not guarded]
        if not _listeners and getter() == _ran.append:
            setter(None)
            _ran.clear()

    deliver()
    patches.defer(leave)
    patches.watch(_GRAPH_CALL, capability, _delivering)
    _listeners.append(guarded)
    setter(_ran.append)


def deliver() -> None:
    """Tell the listeners of what has run since they were last told."""
    while _ran:
        code = _ran.popleft()
        for listener in _listeners.copy():
            listener(code)


def _delivering(*args: object) -> Watching:
    deliver()
    yield
