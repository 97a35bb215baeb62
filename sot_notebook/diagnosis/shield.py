"""Keeps a fault in the diagnosis from reaching the user's program."""

import functools
import os
from collections.abc import Callable
from typing import Concatenate, ParamSpec, Protocol, TypeVar


class Shielded(Protocol):
    faults: list[Exception]


_Self = TypeVar("_Self", bound=Shielded)
_Parameters = ParamSpec("_Parameters")


def shielded(
    event: Callable[Concatenate[_Self, _Parameters], None],
) -> Callable[Concatenate[_Self, _Parameters], None]:
    """After a fault, events are dropped: half a record could blame the wrong line.

    The report says so in a note. Tests set SOT_NOTEBOOK_RAISE_FAULTS to see the fault itself.
    """

    @functools.wraps(event)
    def guarded(self: _Self, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> None:
        if self.faults:
            return
        try:
            event(self, *args, **kwargs)
        except Exception as fault:
            if os.environ.get("SOT_NOTEBOOK_RAISE_FAULTS"):
                raise
            self.faults.append(fault.with_traceback(None))

    return guarded
