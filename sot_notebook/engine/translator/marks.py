"""What `jit` and the translator both need to recognise: wrappers, and calls that ask for things.

A wrapper is known by its code, because `functools.wraps` would copy an attribute to others.
"""

from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

STATIC, NOT_STATIC, NO_BREAK, NO_FALLBACK = "static", "not static", "no break", "no fallback"

_Function = TypeVar("_Function", bound=Callable[..., Any])
_marks: dict[int, tuple[CodeType, str]] = {}


def marked(mark: str) -> Callable[[_Function], _Function]:
    def decorate(wrapper: _Function) -> _Function:
        _marks[id(wrapper.__code__)] = wrapper.__code__, mark
        return wrapper

    return decorate


def mark_of(code: CodeType) -> str | None:
    return _marks[id(code)][1] if id(code) in _marks else None


def is_marked(code: CodeType, mark: str) -> bool:
    return mark_of(code) == mark


def breakgraph() -> None:
    """End the graph here."""


def fallback() -> None:
    """Run the rest of the calling function natively."""


def in_sot() -> bool:
    """Whether the calling code is being translated, or replayed from a translation."""
    return False
