"""Which generated code Dynamo ran. Guards run in C++, and only its debugger is told their choice.

An exception in that callback aborts the process, and an interrupt can land in any Python code.
So the callback is a queue's `append`, and listeners are told a moment later. A version with no
such debugger shows generated code only on the stack, when a graph is called or compiled.
"""

from collections import deque
from collections.abc import Callable
from types import CodeType

import torch

from sot_notebook.producers.torch.versions import tells_which_code_runs
from sot_notebook.support.frames import running_frames
from sot_notebook.support.patches import Patches, Watching

_SETTER = "torch._C._dynamo.eval_frame:set_bytecode_debugger_callback"
_GRAPH_CALL = "torch._dynamo.eval_frame:_callback_from_stance"
"""Called, with Dynamo off, at the start of each compiled call and of each graph."""

_ran: deque[CodeType] = deque()
_listeners: list[Callable[[CodeType], object]] = []


def listen(patches: Patches, capability: str, listener: Callable[[CodeType], None]) -> None:
    def guarded(code: CodeType) -> None:
        patches.attempt(capability, listener, code)

    def leave() -> None:
        _listeners[:] = [other for other in _listeners if other is not guarded]

    deliver()
    if tells_which_code_runs() and not _become_debugger(patches, capability):
        return
    patches.defer(leave)
    patches.watch(_GRAPH_CALL, capability, _delivering)
    _listeners.append(guarded)


def deliver() -> None:
    """Tell the listeners of what has run since they were last told."""
    if _listeners and not tells_which_code_runs():
        _ran.extend(_newly_running())
    while _ran:
        code = _ran.popleft()
        for listener in _listeners.copy():
            listener(code)


def _become_debugger(patches: Patches, capability: str) -> bool:
    setter = patches.find(_SETTER, capability)
    if setter is None:
        return False
    getter = torch._C._dynamo.eval_frame.get_bytecode_debugger_callback
    if getter() not in (None, _ran.append):
        raise RuntimeError("Dynamo's bytecode debugger is in use")

    def resign() -> None:
        if not _listeners and getter() == _ran.append:
            setter(None)
            _ran.clear()

    patches.defer(resign)
    setter(_ran.append)
    return True


def _newly_running() -> list[CodeType]:
    """The generated code on the stack that has not been told of, outermost first."""
    generated = torch._dynamo.utils.orig_code_map
    frames = [it for it in running_frames() if it.f_code in generated and it.f_trace_lines]
    for frame in frames:
        # A frame cannot be held weakly, so it bears the mark. Its lines are not the user's.
        frame.f_trace_lines = False
    return [frame.f_code for frame in reversed(frames)]


def _delivering(*args: object) -> Watching:
    deliver()
    yield
