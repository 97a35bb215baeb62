"""What differs between the supported versions of PyTorch, 2.8 to 2.14.

A difference is found by looking for the name, so that a nightly build gets the right side. Dynamo
is read only inside functions: importing it takes seconds.
"""

import inspect
from collections.abc import Iterator
from types import ClassMethodDescriptorType, FrameType
from typing import Any

import torch

data_pointer = getattr(torch.Tensor, "const_data_ptr", torch.Tensor.data_ptr)
"""The address of a tensor's memory. The constant form, from 2.13, leaves a lazy clone shared."""

SHOWS_SAVED_TENSORS = hasattr(torch._C._autograd.SavedTensor, "unpack_hook")
"""From 2.10 a node's saved tensor can be read when it is stale, and without running a hook."""


APPLY_IS_NATIVE = isinstance(vars(torch.autograd.Function)["apply"], ClassMethodDescriptorType)
"""From 2.14 a custom function's `apply` runs no Python, so an alias of it passes by any patch."""

APPLY = f"torch.autograd.function:{'Function' if APPLY_IS_NATIVE else '_SingleLevelFunction'}.apply"


def keeps_result(wrapper: FrameType) -> bool:
    """Whether the wrapper that `torch.compile` returns has its result in a variable: from 2.12."""
    return "result" in wrapper.f_code.co_varnames


def logs_every_break() -> bool:
    """Whether `log_graph_break` is given each break's exception, as it is from 2.11.

    Before, it gets only a text, and only for a break that Dynamo can resume after.
    """
    log = getattr(_translator_class(), "log_graph_break", None)
    return log is not None and "exc" in inspect.signature(log).parameters


def break_logger() -> str:
    """The name of `log_graph_break`, which is a method from 2.10."""
    owner = "InstructionTranslatorBase." * hasattr(_translator_class(), "log_graph_break")
    return f"torch._dynamo.symbolic_convert:{owner}log_graph_break"


def tells_why_it_skips() -> bool:
    """Whether the result of a frame that is not translated has a reason: from 2.13."""
    return "skip_reason" in torch._dynamo.types.ConvertFrameReturn.__dataclass_fields__


def tells_which_code_runs() -> bool:
    """Whether Dynamo has a bytecode debugger, which hears of each cache hit: from 2.12."""
    return hasattr(torch._C._dynamo.eval_frame, "get_bytecode_debugger_callback")


def is_recompile_limit(error: BaseException) -> bool:
    """Whether `error` says that a function has reached Dynamo's limit on recompiles.

    Older versions have a class for this error, and newer ones a kind of break.
    """
    kind = str(getattr(error, "gb_type", ""))
    return type(error).__name__ == "RecompileLimitExceeded" or "recompile limit" in kind


def global_state() -> str:
    """Grad mode, autocast and the other settings that Dynamo guards on, as JSON."""
    guard = torch._C._dynamo.guards.GlobalStateGuard()
    return str(guard.dump() if hasattr(guard, "dump") else guard.__getstate__())


def source_name(source: Any) -> str:
    """The expression that a Dynamo source stands for. Up to 2.9 `name` is a method."""
    name = source.name
    return str(name() if callable(name) else name)


def lazy_source(variable: Any) -> Any:
    """Where a lazy variable came from. From 2.14 a computed constant is lazy too, and has none."""
    return getattr(variable._cache, "source", None)


def handled_exceptions(stack: Any) -> list[Any]:
    """The variables on Dynamo's exception stack. From 2.14 it has a segment for each generator."""
    return [item for items in reversed([*_segments(stack._exc_stack)]) for item in items]


def _segments(top: Any) -> Iterator[list[Any]]:
    if type(top) is list:
        yield top
        return
    while top is not None:
        yield top.items
        top = top.prev


def _translator_class() -> Any:
    return torch._dynamo.symbolic_convert.InstructionTranslatorBase
