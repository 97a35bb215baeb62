"""Short, stable words for values and expressions, made without running the user's code."""

import enum
import re
from collections.abc import Callable, Iterable
from itertools import islice
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from sot_notebook.support.layers import accessor
from sot_notebook.support.resumed_code import function_name

_WIDTH = 60
_ITEMS = 4
_SCALARS = (bool, int, float, complex, str, bytes, type(None), type(...), range)
_BRACKETS: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")")}

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_SUBLAYER = re.compile(r"\._(?:modules|sub_layers|parameters|buffers)\['([^']+)'\]")
_STACK_SLOT = re.compile(r"(?:___stack|\bresume_\d+_stack_)(\d+)")


def describe(value: Any, special: Callable[[Any], str | None], nested: bool = False) -> str:
    """Describe a real value. `special` knows the framework's own types, such as tensors."""
    kind = type(value)
    if kind is int and value.bit_length() > 128:
        return f"int of {value.bit_length()} bits"
    if kind in _SCALARS:
        return shorten(repr(value[: _WIDTH + 1] if kind in (str, bytes) else value))
    if kind in _BRACKETS and not nested:
        return sequence(kind, (describe(item, special, True) for item in value), len(value))
    if kind in (list, tuple, dict, set, frozenset):
        return f"{kind.__name__} of {len(value)}"
    if kind is MethodType:
        return describe(value.__func__, special)
    if kind in (FunctionType, BuiltinFunctionType, ModuleType) or issubclass(kind, type):
        return str(value.__name__)
    if kind is CodeType:
        return str(value.co_name)
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    return special(value) or f"<{kind.__name__}>"


def sequence(kind: type, items: Iterable[str], length: int) -> str:
    """A list or tuple, with only its first items."""
    opening, closing = _BRACKETS[kind]
    shown = [*islice(items, _ITEMS), *[f"... {length - _ITEMS} more"] * (length > _ITEMS)]
    return opening + ", ".join(shown) + "," * (kind is tuple and length == 1) + closing


def array(dtype: object, shape: Iterable[object]) -> str:
    """Describe a tensor's type, like `float32[2, 3]`."""
    return f"{str(dtype).rpartition('.')[2].lower()}[{', '.join(map(str, shape))}]"


def shorten(text: str, width: int = _WIDTH) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def as_written(expression: str) -> str:
    """Turn `self._modules['blocks']._modules['1']` into the `self.blocks[1]` that was typed."""
    if "._" in expression:
        expression = _SUBLAYER.sub(lambda match: accessor(match[1]), expression)
    return _STACK_SLOT.sub(r"<stack \1>", expression) if "_stack" in expression else expression


def sentence(message: str) -> str:
    """A framework's message as one line with no addresses."""
    text = shorten(" ".join(_ADDRESS.sub("", message).split()), 300)
    return text if text.endswith((".", "?", "!")) else f"{text}."


def qualified_name(code: CodeType) -> str:
    """A function's name with its class, like `Net.forward`."""
    return function_name(getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2])
