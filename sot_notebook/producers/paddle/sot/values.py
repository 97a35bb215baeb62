"""Describes SOT's variables from their fields: their `repr` would run the user's code."""

import re
from typing import Any

import numpy as np
import paddle

from sot_notebook.producers.compiler import wording
from sot_notebook.producers.paddle.versions import tensor_meta
from sot_notebook.trace.translation import Value

OPTIMIZER = " optimizer>"
"""How the description of an optimizer ends."""

_SCOPE = re.compile(r"(?:frame\.f_(?:locals|globals)|builtins\.__dict__)\['([^']+)'\]")
_CALLEE_GLOBAL = re.compile(r"[\w.\[\]']+\.__globals__\['(\w+)'\]")
_MUTABLE = ("ListVariable", "SizeVariable", "DictVariable", "CellVariable")
_CONTAINERS: dict[str, type] = {"ListVariable": list, "TupleVariable": tuple, "SizeVariable": list}


def as_written(source: str) -> str:
    """`frame.f_locals['self']._sub_layers['fc'].bias` as `self.fc.bias`."""
    source = _SCOPE.sub(r"\1", source)
    if "__globals__" in source:
        source = _CALLEE_GLOBAL.sub(r"\1", source)
    return wording.as_written(source)


def describe(value: object) -> str:
    # SOT raises a twin of each exception class, so as not to confuse them with its own.
    return wording.describe(value, _special).removeprefix("SotCaptured")


def array(meta: Any) -> str:
    """Like `float32[?, 3]`, for what SOT knows of a tensor."""
    known = tensor_meta(meta)
    if known is None:
        return "unallocated"
    return wording.array(known.dtype, (size if type(size) is int else "?" for size in known.shape))


def exception_text(variable: Any) -> str | None:
    """Describe an exception, like `KeyError('k')`. The `None` that ends a chain stays `None`."""
    error = vars(variable).get("exc")
    if error is None:
        return None
    return f"{describe(type(error))}({', '.join(map(describe, error.args))})"


class SotDescriber:
    """Describes the variables of one translation. It holds none, so SOT can free them."""

    def __init__(self) -> None:
        self._known: dict[tuple[str | None, str | None], Value] = {}
        self._origins: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._results = 0
        self.arrays: dict[str, str] = {}
        """The dtype and shape of each symbol that was seen."""

    def __call__(self, variable: Any) -> Value:
        if type(variable).__name__ == "CellVariable" and variable.value is not None:
            variable = variable.value
        fields = vars(variable)
        symbol = fields.get("var_name")
        # An in-place op gives a tensor's variable a new symbol.
        key = fields.get("id"), symbol
        if key in self._known:
            return self._known[key]
        value = Value(self._text(variable), self.name(symbol) if symbol else self._origin(variable))
        if key[0] and type(variable).__name__ not in _MUTABLE:
            self._known[key] = value
        return value

    def name(self, symbol: str) -> str:
        """A name for a symbol that is the same in every run, which SOT's own numbering is not."""
        if symbol not in self._names:
            self._names[symbol] = f"t{self._results}"
            self._results += 1
        return self._names[symbol]

    def _origin(self, variable: Any) -> str:
        key = vars(variable).get("id")
        if key is None:
            return ""
        if key not in self._origins:
            self._origins[key] = as_written(_source(variable))
        return self._origins[key]

    def _text(self, variable: Any, nested: bool = False) -> str:
        fields, kind = vars(variable), type(variable).__name__
        if symbol := fields.get("var_name"):
            if origin := self._origin(variable):
                self._names.setdefault(symbol, origin)
            if kind == "SymbolicVariable":
                return "symbolic number"
            self.arrays[symbol] = array(fields["meta"])
            return f"{'ndarray' if 'NumPy' in kind else 'Tensor'}({self.arrays[symbol]})"
        if kind in _CONTAINERS or kind == "DictVariable":
            return self._container(variable, kind, nested)
        if text := exception_text(variable):
            return text
        if kind == "MethodVariable":
            return f"{self._text(variable.fn)} of {self._text(variable.bound_instance, True)}"
        label = kind.removesuffix("Variable")
        if label == "Null":
            return "NULL"
        return describe(fields["value"]) if "value" in fields else f"<{label}>"

    def _container(self, variable: Any, kind: str, nested: bool) -> str:
        # Reading an item through the proxy would make a variable, and perhaps a guard, for it.
        proxy = variable.proxy
        if proxy.has_changed:
            return f"{'dict' if kind == 'DictVariable' else 'list'}, changed here"
        items = proxy.original_data
        if kind == "DictVariable":
            return f"dict of {len(items)}"
        if nested:
            return f"{_CONTAINERS[kind].__name__} of {len(items)}"
        texts = (self._text(it, True) if _is_variable(it) else describe(it) for it in items)
        return wording.sequence(_CONTAINERS[kind], texts, len(items))


def _is_variable(value: object) -> bool:
    return type(value).__module__.startswith("paddle.jit.sot.opcode_translator.executor.variables")


def _source(variable: Any) -> str:
    """The expression that reaches a variable from the frame, or nothing if it was computed."""
    tracker = variable.tracker
    kind = type(tracker).__name__
    if kind in ("LocalTracker", "CellTracker", "GlobalTracker", "FunctionGlobalTracker"):
        return str(tracker.name)
    if kind == "GetAttrTracker" and (owner := _source(tracker.obj)):
        return f"{owner}.{tracker.attr}"
    if kind == "GetItemTracker" and (owner := _source(tracker.container)):
        key = vars(tracker.key).get("value") if _is_variable(tracker.key) else tracker.key
        return f"{owner}[{describe(key)}]"
    if kind == "FunctionClosureTracker" and (owner := _source(tracker.fn)):
        return f"{owner}.__closure__[{tracker.idx}].cell_contents"
    return ""


def _special(value: Any) -> str | None:
    kind = type(value)
    if issubclass(kind, paddle.Tensor):
        return f"Tensor({wording.array(value.dtype, value.shape)})"
    if issubclass(kind, paddle.optimizer.Optimizer):
        return f"<{kind.__name__}{OPTIMIZER}"
    if kind is np.ndarray:
        return f"ndarray({wording.array(value.dtype, value.shape)})"
    if kind is paddle.dtype:
        return str(value).rpartition(".")[2].lower()
    return str(value) if issubclass(kind, np.number | np.bool_ | np.dtype) else None
