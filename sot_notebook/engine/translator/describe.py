"""Short text for any value, without addresses and without running the user's code."""

import enum
import functools
import itertools
from collections.abc import Iterable
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from sot_notebook.engine.core import tensor
from sot_notebook.engine.core.devices import Place
from sot_notebook.engine.interpreter.primitives import MISSING, contents_of
from sot_notebook.engine.ops.dtypes import DType

_ITEMS, _DEPTH, _CHARACTERS = 8, 3, 80
_AS_REPR = frozenset(
    (type(None), type(...), type(NotImplemented), type(MISSING), bool, float, complex, range, DType,
     Place)
)  # fmt: skip
_NAMED = frozenset(
    (FunctionType, BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType,
     MemberDescriptorType, GetSetDescriptorType)
)  # fmt: skip
_BRACKETS: dict[type, tuple[str, str]] = {
    list: ("[", "]"),
    tuple: ("(", ")"),
    set: ("{", "}"),
    frozenset: ("{", "}"),
}
_Cached: Any = type(functools.cache(len))
_name_of = vars(type)["__name__"].__get__
_args_of = vars(BaseException)["args"].__get__


def describe(value: Any, depth: int = _DEPTH) -> str:
    kind = type(value)
    if type(kind) is type:  # Another metaclass could define how its classes hash.
        if kind in _AS_REPR:
            return repr(value)
        if kind is int:
            return (
                repr(value) if value.bit_length() < 256 else f"<int of {value.bit_length()} bits>"
            )
        if kind is str or kind is bytes:
            return repr(value[:_CHARACTERS]) + "..." * (len(value) > _CHARACTERS)
        if kind in _BRACKETS and (value or kind in (list, tuple)):
            opening, closing = _BRACKETS[kind]
            comma = "," * (kind is tuple and len(value) == 1)
            return f"{opening}{_items(value, len(value), depth)}{comma}{closing}"
        if kind is dict:
            return f"{{{_items(value.items(), len(value), depth, pairs=True)}}}"
        if kind in _NAMED:
            return str(value.__qualname__).rpartition("<locals>.")[2]
    return _describe_object(value, kind, depth)


def callable_name(function: Any) -> str:
    """Like `describe`, but it knows NumPy's functions and wrappers such as `lru_cache`."""
    if type(function) is np.ufunc or type(function) is type(np.prod):
        return f"numpy.{function.__name__}"
    if type(function) is _Cached:
        return describe(function.__wrapped__)
    if type(function) is type and function.__module__ not in ("builtins", "__main__"):
        return f"{function.__module__}.{function.__name__}"
    return describe(function)


def type_name(value: Any) -> str:
    return str(_name_of(type(value)))


def _describe_object(value: Any, kind: type, depth: int) -> str:
    name = type_name(value)
    if issubclass(kind, tensor.Tensor):
        return f"{name}({tensor.describe(value)})"
    if issubclass(kind, BaseException):
        args = _args_of(value)
        return f"{name}({_items(args, len(args), depth)})"
    if issubclass(kind, type):
        return str(_name_of(value))
    if issubclass(kind, enum.Enum):
        return f"{name}.{object.__getattribute__(value, '__dict__').get('_name_')}"
    if kind is np.ndarray:
        return f"ndarray({value.dtype}{list(value.shape)})"
    if issubclass(kind, np.number | np.bool_) and kind.__module__ == "numpy":
        return repr(value)
    if kind is slice:
        return f"slice({_items((value.start, value.stop, value.step), 3, depth)})"
    if kind is MethodType:
        return describe(value.__func__, depth)
    if kind is CellType and depth:
        return describe(contents_of(value), depth - 1)
    if kind is ModuleType:
        return f"<module {vars(value).get('__name__')}>"
    if kind is CodeType:
        return f"<code {value.co_name}>"
    if kind is GeneratorType:
        return f"<generator {value.__name__}>"
    return f"<{name}>"


def _items(items: Iterable[Any], count: int, depth: int, pairs: bool = False) -> str:
    if not depth:
        return "..." if count else ""
    shown = [
        ": ".join(describe(part, depth - 1) for part in item)
        if pairs
        else describe(item, depth - 1)
        for item in itertools.islice(items, _ITEMS)
    ]
    return ", ".join(shown + [f"... {count - _ITEMS} more"] * (count > _ITEMS))
