"""Calls and decorators for steering the translator and for asserting what it does."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sot_notebook.engine.interpreter.transparency import make_transparent
from sot_notebook.engine.translator import marks
from sot_notebook.engine.translator.marks import breakgraph, fallback, in_sot

__all__ = ["breakgraph", "check_no_breakgraph", "check_no_fallback", "fallback", "in_sot"]

make_transparent(__file__)

_Function = TypeVar("_Function", bound=Callable[..., Any])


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
