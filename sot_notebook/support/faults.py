"""Keeps a bug in this package from failing the user's program."""

import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from sot_notebook.support.errors import describe_error

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Interruption(Exception):
    """An exception that we raise into the user's program because they asked for it."""


class FaultGuard:
    """Catches exceptions in our own code, as a `with` block or through `call`.

    The first one is described to `tell`. Tests set SOT_NOTEBOOK_RAISE_FAULTS to see the exception
    itself, unless it is one of the `expected` kinds.
    """

    def __init__(
        self, tell: Callable[[str], object], expected: tuple[type[Exception], ...] = ()
    ) -> None:
        self.has_failed = False
        self._tell = tell
        self._expected = expected

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, fault: BaseException | None, traceback: object) -> bool:
        return isinstance(fault, Exception) and self._absorb(fault)

    def call(
        self,
        function: Callable[_Parameters, _Result],
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> _Result | None:
        """Return what `function` returns, or None if it raises."""
        try:
            return function(*args, **kwargs)
        except Exception as fault:
            if not self._absorb(fault):
                raise
        return None

    def _absorb(self, fault: Exception) -> bool:
        """Return False if the exception must be raised after all."""
        if isinstance(fault, Interruption):
            return False
        if os.environ.get("SOT_NOTEBOOK_RAISE_FAULTS") and not isinstance(fault, self._expected):
            return False
        if not self.has_failed:
            self.has_failed = True
            self._tell(describe_error(fault))
        return True
