"""Dynamo's hook on every new frame: keeping our own from it, and hearing what it chose to run."""

import functools
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import torch

from sot_notebook.adapters.patches import Function, Patches

_SETTER = "torch._C._dynamo.eval_frame:set_bytecode_debugger_callback"


def exempt(function: Any, callees: bool = False) -> Function:
    """A copy of `function` that Dynamo passes over. The mark is on its code, and goes with it."""
    native, code = torch._C._dynamo.eval_frame, function.__code__.replace()
    skip, default = native._FrameAction.SKIP, native._FrameAction.DEFAULT
    native.set_code_exec_strategy(
        code, native._FrameExecStrategy(skip, skip if callees else default)
    )
    copy = FunctionType(code, function.__globals__, closure=function.__closure__)
    return functools.update_wrapper(copy, getattr(function, "__wrapped__", function))


def watch_runs(patches: Patches, capability: str, listener: Callable[[CodeType], None]) -> None:
    """Give `listener` each piece of generated code just before it runs.

    Guards run in C++, and only the debugger's callback says which entry they chose.
    """
    setter = patches.find(_SETTER, capability)
    if setter is None:
        return
    getter = torch._C._dynamo.eval_frame.get_bytecode_debugger_callback
    previous: Callable[[CodeType], None] | None = getter()

    def before_run(code: CodeType) -> None:
        patches.attempt(capability, listener, code)
        if previous is not None:
            previous(code)

    def restore() -> None:
        if getter() is callback:
            setter(previous)

    callback = exempt(before_run, callees=True)
    patches.defer(restore)
    setter(callback)
