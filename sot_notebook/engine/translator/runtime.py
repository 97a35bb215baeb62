"""What generated code may call. Nothing here runs the user's code."""

import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from sot_notebook.engine.core.state import state
from sot_notebook.engine.interpreter import generators, primitives, tracebacks
from sot_notebook.engine.interpreter.direct import DIRECT
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.interpreter.primitives import MISSING


class Mismatch(Exception):
    """A guard on a computed value failed. Its arguments are the guard's index and the value."""


class Abandoned(Exception):
    """The graph did not finish, and all that it did has been undone."""

    def __init__(self, guard: int | None = None, actual: Any = None) -> None:
        self.guard = guard
        """None if an operation raised."""
        self.actual = actual


def undoably(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function`. If it raises, put back every tensor, generator and mode first."""
    modes = state.__dict__  # One look at the thread's state is cheaper than one for each mode.
    before = modes.copy()
    modes["undo"] = undo = []  # type: ignore[var-annotated]
    try:
        return function(*args)
    except BaseException as error:
        for restore in reversed(undo):
            restore()
        modes.clear()
        modes.update(before)
        if not isinstance(error, Exception):
            raise
        raise Abandoned(*(error.args if type(error) is Mismatch else ())) from None
    finally:
        modes["undo"] = before.get("undo")


def vars_of(owner: Any) -> Any:
    return object.__getattribute__(owner, "__dict__")


def keys_of(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    base: Any = OrderedDict if issubclass(type(mapping), OrderedDict) else dict
    return tuple(base.__iter__(mapping))


def read_field(owner: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):
        return MISSING


def callers_exception() -> BaseException | None:
    return sys.exc_info()[1]


def failure(function: Callable[..., Any], *args: Any) -> BaseException:
    """The exception from a call that the guards have shown to fail."""
    try:
        function(*args)
    except Exception as error:
        return error.with_traceback(None)
    raise AssertionError(f"{function} was expected to fail")


def make_generator(frame: Frame, function: Any) -> Any:
    return generators.make_generator(frame, function, DIRECT)


NAMES: dict[str, Any] = {
    "MISSING": MISSING,
    **{
        each.__name__: each
        for each in (
            Frame, Mismatch, OrderedDict, callers_exception, failure, generators.idle, keys_of,
            make_generator, primitives.class_attribute, read_field, tracebacks.add_entry,
            tracebacks.keep_locals, undoably, vars_of,
        )
    },
}  # fmt: skip
