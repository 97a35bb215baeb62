"""Calls and decorators for steering the translator and for asserting what it does."""

import builtins
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sot_notebook.engine.interpreter.transparency import make_transparent
from sot_notebook.engine.translator import marks
from sot_notebook.engine.translator.marks import breakgraph, fallback, in_sot

__all__ = [
    "assert_true",
    "breakgraph",
    "breakpoint",
    "check_no_breakgraph",
    "check_no_fallback",
    "fallback",
    "in_sot",
    "print",
]

make_transparent(__file__)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def assert_true(input: object) -> None:
    """Like `assert`, but also under `python -O`."""
    if not input:
        raise AssertionError("psdb.assert_true was given a false value")


def print(*args: Any, **kwargs: Any) -> None:
    """Print at every call, between two graphs."""
    builtins.print(*args, **kwargs)


def breakpoint() -> None:
    """Stop in pdb, in the calling function."""
    import pdb

    pdb.Pdb().set_trace(sys._getframe(1))


def check_no_breakgraph(fn: _Function) -> _Function:
    """Raise if the graph breaks while translated code is inside `fn`."""

    @functools.wraps(fn)
    @marks.marked(marks.NO_BREAK)
    def without_break(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    return cast(_Function, without_break)


def check_no_fallback(fn: _Function) -> _Function:
    """Raise if anything falls back while translated code is inside `fn`."""

    @functools.wraps(fn)
    @marks.marked(marks.NO_FALLBACK)
    def without_fallback(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    return cast(_Function, without_fallback)
