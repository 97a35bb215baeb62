"""Evaluates a guard's expression again, unless that would run code of the user's.

A framework's own check may call a property. Explaining the check must not call it once more.
"""

import ast
import builtins
from collections.abc import Mapping
from functools import lru_cache
from types import FunctionType
from typing import Any

from sot_notebook.support.frames import is_library


class RunsUserCodeError(Exception):
    """The expression cannot be evaluated unobserved."""


def evaluate(source: str, scope: Mapping[str, Any]) -> Any:
    return _evaluate(_parse(source), scope)


@lru_cache(maxsize=4096)
def _parse(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def _evaluate(node: ast.expr, scope: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return scope[name] if name in scope else getattr(builtins, name)
        case ast.Attribute(owner, name):
            return _attribute(_evaluate(owner, scope), name)
        case ast.Subscript(owner, key):
            return _without(_evaluate(owner, scope), "__getitem__")[_evaluate(key, scope)]
        case ast.Call(callee, arguments, []):
            function, values = _evaluate(callee, scope), [_evaluate(it, scope) for it in arguments]
            if function is len:
                _without(values[0], "__len__")
            return function(*values)
        case ast.Compare(left, [ast.Eq()], [right]):
            first, second = (_without(_evaluate(side, scope), "__eq__") for side in (left, right))
            return first == second
        case ast.Compare(left, [ast.Is()], [right]):
            return _evaluate(left, scope) is _evaluate(right, scope)
    # What is left is literals and arithmetic on sizes. Its reads are tried first.
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute | ast.Subscript):
            _evaluate(part, scope)
    return eval(compile(ast.Expression(node), "<guard>", "eval"), dict(scope))


def _attribute(owner: Any, name: str) -> Any:
    descriptor = _without(_of_class(_without(owner, "__getattribute__"), name), "__get__")
    _refuse(descriptor.fget if type(descriptor) is property else None)
    try:
        # Unlike getattr, this does not go on to __getattr__.
        return _of_class(owner, "__getattribute__")(owner, name)
    except AttributeError:
        return getattr(_without(owner, "__getattr__"), name)


def _without(value: Any, method: str) -> Any:
    """`value`, provided that the user did not write this special method of it."""
    _refuse(_of_class(value, method))
    return value


def _of_class(value: object, name: str) -> Any:
    for kind in type(value).__mro__:
        if name in vars(kind):
            return vars(kind)[name]
    return None


def _refuse(function: object) -> None:
    if type(function) is FunctionType and not is_library(function.__code__.co_filename):
        raise RunsUserCodeError(function.__qualname__)
