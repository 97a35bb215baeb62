"""Looks at a call of `torch.compile` or `to_static`: its function, and if its result is kept."""

from types import CodeType, FrameType, FunctionType, MethodType

from sot_notebook.producers.compiler.stops import Cause
from sot_notebook.support.bytecode import read_instructions


def code_of(function: object) -> CodeType | None:
    """The code of a Python function or method, and None for anything else."""
    function = function.__func__ if type(function) is MethodType else function
    return function.__code__ if type(function) is FunctionType else None


def drops_result(caller: FrameType) -> bool:
    """Whether the call in progress is a statement of its own, also as the last line of a cell."""
    following = next(it for it in read_instructions(caller.f_code) if it.offset > caller.f_lasti)
    ends_cell = following.opname == "RETURN_VALUE" and caller.f_code.co_name == "<module>"
    is_shown = following.opname == "PRINT_EXPR" or following.argrepr == "INTRINSIC_PRINT"
    return following.opname == "POP_TOP" or ends_cell or is_shown


def result_dropped(compiler: str) -> Cause:
    return Cause(
        "result-dropped",
        f"The result of {compiler} is dropped, and the original stays uncompiled.",
        f"Keep the result and call that: fast = {compiler}(...).",
    )
