"""Switching gradient recording on and off. The translator inlines these, so they stay plain."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, overload

from sot_notebook.engine.core.state import state, swap_grad_enabled

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _GradMode:
    """A context manager that also decorates."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(swap_grad_enabled(self.enabled))

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        swap_grad_enabled(self._previous.pop())

    def __call__(self, function: _Function) -> _Function:
        enabled = self.enabled

        @functools.wraps(function)
        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with _GradMode(enabled):
                return function(*args, **kwargs)

        return in_mode  # type: ignore[return-value]


@overload
def no_grad() -> _GradMode: ...
@overload
def no_grad(func: _Function) -> _Function: ...
def no_grad(func: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Record nothing: `with no_grad():`, `@no_grad()` or `@no_grad`."""
    return _GradMode(False) if func is None else _GradMode(False)(func)


def enable_grad() -> _GradMode:
    return _GradMode(True)


class set_grad_enabled:
    """Takes effect at once; in a `with`, until the end of the block."""

    def __init__(self, mode: bool) -> None:
        self._previous = swap_grad_enabled(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        swap_grad_enabled(self._previous)


def is_grad_enabled() -> bool:
    return state.grad_enabled
