"""The allow-list: real callables, by identity, and the rule that records each.

A rule takes the recorder and the call's arguments as Variables. It performs the real operation and
returns the result's Variable, or ENTERED if it inlined a call. It raises Break before any effect.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from sot_notebook.engine.translator.describe import type_name
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.variables import Variable

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

# Each entry holds its callable, so that the id stays taken.
RULES: dict[int, tuple[Any, Callable[..., Any]]] = {}


class NeedsItems(Break):
    """An argument can only be iterated by running code. The call is retried on a list of it."""

    def __init__(self, iterable: Variable) -> None:
        super().__init__(Reason.UNMODELLED, f"a {type_name(iterable.value)} inside an argument")
        self.iterable = iterable


def rule(*callables: Any) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update((id(each), (each, function)) for each in callables)
        return function

    return register


def family(*callables: Any) -> Callable[[_Rule], _Rule]:
    """Like `rule`, for a function whose first parameter is the callable that it stands for."""

    def register(function: _Rule) -> _Rule:
        RULES.update((id(each), (each, partial(function, each))) for each in callables)
        return function

    return register


def methods(cls: type, names: str) -> list[Any]:
    return [vars(cls)[name] for name in names.split() if name in vars(cls)]


def unmodelled(what: str, variable: Variable) -> Break:
    """The break for an operation with no rule. `what` has a `{}` for the variable's type."""
    return Break(Reason.UNMODELLED, what.format(type_name(variable.value)))
