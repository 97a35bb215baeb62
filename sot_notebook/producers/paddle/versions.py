"""What differs between the supported versions of PaddlePaddle, 3.0 to 3.3.

A difference is found by looking for the name, so that a nightly build gets the right side.
"""

import functools
import sys
from types import CodeType
from typing import Any, NamedTuple

import paddle

from sot_notebook.support.patches import Function

_SUPPORTED = ("3.0.", "3.1.", "3.2.", "3.3.")

WRAPPER_FILES = (sys.modules["decorator"].__file__ or "",) if "decorator" in sys.modules else ()
"""Older versions wrap their functions with this package, whose frames then count as Paddle's."""


class ExecutorFrame(NamedTuple):
    """The frame that an executor of SOT's simulates, as 3.1 and later hold it."""

    code: CodeType
    lasti: int
    """The index of the next instruction."""
    locals: dict[str, Any]
    cells: dict[str, Any]
    block_stack: list[Any]


def is_supported() -> bool:
    """Whether the tests run on this version. What could crash another version is not tried."""
    return bool(paddle.__version__.startswith(_SUPPORTED))


def frame_of(executor: Any) -> ExecutorFrame:
    """The frame that an executor simulates. In 3.0 it holds the fields itself, with no blocks."""
    if hasattr(executor, "vframe"):
        frame: ExecutorFrame = executor.vframe
        return frame
    return ExecutorFrame(executor._code, executor._lasti, executor._locals, executor._cells, [])


def translates_exceptions() -> bool:
    """Whether SOT has an exception stack, which came with 3.1."""
    return hasattr(paddle.jit.sot.utils.exceptions, "SotCapturedException")


def statements_so_far(executor: Any) -> list[Any]:
    """The statements of the graph that the executor is adding to."""
    graph = executor._graph
    current = graph.sir_builder.current_sir if hasattr(graph, "sir_builder") else graph.sir_ctx.TOS
    statements: list[Any] = current.statements
    return statements


def cache_entries(cache: Any, code: CodeType) -> list[tuple[Any, Any]]:
    """Each generated code for `code`, with its guard. From 3.1 a tree of guards is beside them."""
    held = cache.cache.get(code, [])
    return list(held[0] if type(held) is tuple else held)


def tensor_meta(meta: Any) -> Any:
    """What has a tensor's dtype and shape. From 3.1 it is wrapped, and None if unallocated."""
    if not hasattr(meta, "is_null"):
        return meta
    return None if meta.is_null() else meta.unwrap_unsafe()


def tensor_constructor(original: Function) -> Function:
    """`Tensor.__init__`, for a wrapper to call. 3.0 mistakes `**{}` for keyword arguments."""

    @functools.wraps(original)
    def construct(*args: object, **kwargs: object) -> object:
        return original(*args, **kwargs) if kwargs else original(*args)

    return construct
