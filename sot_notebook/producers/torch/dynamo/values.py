"""Describes Dynamo's variables without touching them.

`isinstance` on a lazy variable realises it, and `int` on a symbolic size specialises it. Either
adds a guard and so changes what is compiled. Hence `type()`, `vars()` and `str()` throughout.
"""

import re
from operator import itemgetter
from typing import Any

import torch

from sot_notebook.producers.compiler import wording
from sot_notebook.producers.torch.versions import lazy_source, source_name
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.translation import Value

_SCOPE = re.compile(r"\b[LG]\['([^']+)'\]")
_BUILTIN = re.compile(r"__builtins_dict___\d+\['(\w+)'\]")
_IMPORT = re.compile(r"__import_(\w+)")
_name = itemgetter(1)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CONTAINERS: dict[str, type] = {"ListVariable": list, "TupleVariable": tuple, "SizeVariable": list}


def as_written(source: str) -> str:
    """`L['self']._modules['fc'].weight` as `self.fc.weight`."""
    source = _SCOPE.sub(_name, source)
    if "__" in source:
        source = _BUILTIN.sub(_name, source)
        source = _IMPORT.sub(lambda match: match[1].replace("_dot_", "."), source)
    return wording.as_written(source.replace("__main__.", ""))


def describe(value: object) -> str:
    """Describe a real value, or the fake that stands for it."""
    return wording.describe(value, _special)


def array(tensor: Any) -> str:
    # A subclass or a mode would otherwise be told of these reads.
    with torch._C.DisableTorchFunction():
        return wording.array(tensor.dtype, () if tensor.is_nested else tensor.shape)


def real_value(variable: Any) -> object:
    """The object that a variable stands for, if it holds one."""
    variable = _unwrap(variable)
    return variable.peek_value() if _is_lazy(variable) else vars(variable).get("value")


def exception_text(variable: Any) -> str | None:
    """Describe an exception, like `KeyError('k')`. The `None` that ends a chain stays `None`."""
    fields = vars(exception_state(variable))
    if "exc_type" not in fields:
        return None
    name = type(fields["value"]) if "value" in fields else fields["exc_type"]
    return f"{name.__name__}({', '.join(_text(arg, True) for arg in fields['args'])})"


def exception_state(variable: Any) -> Any:
    """The variable that holds an exception's arguments and links: a user's class wraps it."""
    variable = _unwrap(variable)
    fields = vars(variable)
    return fields.get("exc_vt") or fields.get("_base_vt") or variable


class DynamoDescriber:
    """Describes Dynamo's variables, and caches the answers: few change from step to step."""

    def __init__(self) -> None:
        # Held weakly: a variable can own an instance of the user's class, with a finalizer.
        self._known: WeakIdentityMap[Value] = WeakIdentityMap()
        self._origins: dict[str, str] = {}

    def __call__(self, variable: Any) -> Value:
        if known := self._known.get(variable):
            return known
        inner = _unwrap(variable)
        value = Value(_text(inner), self._origin(inner))
        if not _can_change(inner):
            self._known[variable] = value
        return value

    def _origin(self, variable: Any) -> str:
        fields = vars(variable)
        source = lazy_source(variable) if _is_lazy(variable) else fields.get("source")
        if source is None:
            node = _node(variable)
            return node.name if node else ""
        try:
            name = source_name(source)
        except NotImplementedError:
            return ""
        if name not in self._origins:
            self._origins[name] = as_written(name)
        return self._origins[name]


def _can_change(variable: Any) -> bool:
    if _is_lazy(variable):
        return issubclass(variable.peek_type(), list | dict | set)
    return "items" in vars(variable) and type(variable).__name__ != "TupleVariable"


def _is_lazy(variable: Any) -> bool:
    return "_cache" in vars(variable) and hasattr(type(variable), "peek_value")


def _unwrap(variable: Any) -> Any:
    return variable.unwrap() if _is_lazy(variable) else variable


def _node(variable: Any) -> Any:
    proxy = vars(variable).get("proxy")
    return proxy.node if isinstance(proxy, torch.fx.Proxy) else None


def _text(variable: Any, nested: bool = False) -> str:
    variable = _unwrap(variable)
    if _is_lazy(variable):
        return describe(variable.peek_value())
    fields, kind = vars(variable), type(variable).__name__
    if kind in _CONTAINERS and not nested:
        items = fields["items"]
        return wording.sequence(
            _CONTAINERS[kind], (_text(item, True) for item in items), len(items)
        )
    if (node := _node(variable)) and "example_value" in node.meta:
        return describe(node.meta["example_value"])
    if ("Exception" in kind or "exc_type" in fields) and (text := exception_text(variable)):
        return text
    for name in ("value", "fn"):
        if name in fields:
            return describe(fields[name])
    label = kind.removesuffix("Variable").removeprefix("Const")
    if type(fields.get("items")) in (list, dict):
        return f"{label.lower()} of {len(fields['items'])}"
    if type(fields.get("name")) is str:
        return f".{fields['name']}"
    return "NULL" if label == "Null" else f"<{label}>"


def _special(value: Any) -> str | None:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        return f"Tensor({array(value)})"
    if kind in (torch.dtype, torch.device, torch.Size, *_SYMBOLIC):
        return str(value)
    return None
