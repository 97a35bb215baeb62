"""The primitives of `raise` and `except`."""

import sys
from typing import Any, NoReturn

from sot_notebook.engine.interpreter.primitives import MISSING
from sot_notebook.engine.interpreter.transparency import make_transparent

make_transparent(__file__)

CONTEXT = vars(BaseException)["__context__"]
CAUSE = vars(BaseException)["__cause__"]
TRACEBACK = vars(BaseException)["__traceback__"]


def prepare_exception(raised: Any, cause: Any = MISSING) -> BaseException:
    """What `raise raised from cause` raises, linked to its cause and context."""
    error = _instantiate(raised, "exceptions must derive from BaseException")
    if cause is not MISSING:
        if cause is not None:
            cause = _instantiate(cause, "exception causes must derive from BaseException")
        set_cause(error, cause)
    link_context(error)
    return error


def _instantiate(raised: Any, complaint: str) -> BaseException:
    if issubclass(type(raised), BaseException):
        return raised  # type: ignore[no-any-return]
    if not (issubclass(type(raised), type) and issubclass(raised, BaseException)):
        raise TypeError(complaint)
    error = raised()
    if not issubclass(type(error), BaseException):
        raise TypeError(
            f"calling {raised!r} should have returned an instance of BaseException, "
            f"not {type(error)!r}"
        )
    return error  # type: ignore[no-any-return]


def set_cause(error: BaseException, cause: BaseException | None) -> None:
    CAUSE.__set__(error, cause)


def link_context(error: BaseException) -> None:
    handled = sys.exc_info()[1]
    if handled is None or handled is error:
        return
    link: BaseException | None = handled
    seen = set()
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        if CONTEXT.__get__(link) is error:
            CONTEXT.__set__(link, None)  # The chain must not come back to its start.
        link = CONTEXT.__get__(link)
    CONTEXT.__set__(error, handled)


def active_exception() -> BaseException:
    error = sys.exc_info()[1]
    if error is None:
        raise RuntimeError("No active exception to reraise")
    return error


def exception_matches(error: BaseException, expected: Any) -> bool:
    classes = expected if issubclass(type(expected), tuple) else (expected,)
    if not all(issubclass(type(cls), type) and issubclass(cls, BaseException) for cls in classes):
        raise TypeError("catching classes that do not inherit from BaseException is not allowed")
    return any(type.__subclasscheck__(cls, type(error)) for cls in classes)


def propagate(error: BaseException) -> NoReturn:
    """Raise `error` with the context that it has, whatever is being handled now."""
    context = CONTEXT.__get__(error)
    try:
        raise error
    finally:
        CONTEXT.__set__(error, context)
        del error, context  # The traceback holds this frame.
