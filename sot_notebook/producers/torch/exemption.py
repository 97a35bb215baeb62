"""Keeps Dynamo from compiling our code where the user's uncompiled code calls it."""

from functools import update_wrapper
from types import FunctionType

import torch

from sot_notebook.support.patches import Function

NEEDS = tuple(
    f"torch._C._dynamo.eval_frame:{name}" for name in ("_FrameAction", "set_code_exec_strategy")
)


def exempt(function: Function, with_callees: bool = False) -> Function:
    """A copy that Dynamo passes over. Dynamo marks code, so the copy has code of its own."""
    native, code = torch._C._dynamo.eval_frame, function.__code__.replace()
    skip, default = native._FrameAction.SKIP, native._FrameAction.DEFAULT
    strategy = native._FrameExecStrategy(skip, skip if with_callees else default)
    native.set_code_exec_strategy(code, strategy)
    copy = FunctionType(code, function.__globals__, closure=function.__closure__)
    return update_wrapper(copy, getattr(function, "__wrapped__", function))
