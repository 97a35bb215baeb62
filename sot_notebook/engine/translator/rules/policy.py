"""Which Python functions are inlined, and what kind of break the others are."""

from __future__ import annotations

from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from sot_notebook import engine
from sot_notebook.engine import autograd, nn, optimizer
from sot_notebook.engine.amp import casting, scaling
from sot_notebook.engine.autograd import modes, pylayer
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.interpreter.transparency import is_transparent
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.support.frames import is_library, is_own

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder

# Standard modules whose Python code wraps or stands for the user's own.
_INLINED_MODULES = frozenset(
    ("_collections_abc", "abc", "collections", "collections.abc", "contextlib", "enum", "types")
)
_INLINED_FUNCTIONS = frozenset(
    ("typing.cast", "dataclasses.replace", "dataclasses._replace",
     "dataclasses._is_dataclass_instance")
)  # fmt: skip
_RUN_TIME_METHODS = frozenset(
    ("forward", "keys", "values", "items", "__call__", "__iter__", "__len__", "__getitem__",
     "__contains__", "__reversed__", "dim", "full_name", "get_initial_states", "gen_cache",
     "compute_kv", "generate_square_subsequent_mask")
)  # fmt: skip
_TENSOR_MODULE = Tensor.item.__globals__
_TENSOR_READS = frozenset(
    ("item", "numpy", "tolist", "__array__", "__float__", "__int__", "__index__", "__format__",
     "__repr__")
)  # fmt: skip
_PRINTING = frozenset(("pprint", "logging", "warnings", "tqdm", "IPython", "ipykernel"))


def refusal(rec: Recorder, function: FunctionType) -> Break | None:
    """The break that a call of this function causes, or None if it may be inlined."""
    filename = function.__code__.co_filename
    if not is_library(filename) or is_transparent(function.__code__):
        return None
    if is_own(filename):
        return _engine_refusal(rec, function)
    module = str(function.__globals__.get("__name__"))
    if module in _INLINED_MODULES or f"{module}.{function.__name__}" in _INLINED_FUNCTIONS:
        return None
    if any(map(_is_engine_module, function.__globals__.values())):
        return None  # An installed model.
    if module.partition(".")[0] in _PRINTING:
        return Break(Reason.PRINT)
    return Break(Reason.LIBRARY_CALL, f"{module}.{function.__qualname__}")


def _engine_refusal(rec: Recorder, function: FunctionType) -> Break | None:
    name = function.__code__.co_name
    if _is_from(function, modes, casting) or name in ("is_tensor", "in_dynamic_mode"):
        return None
    of_tensor = function.__globals__ is _TENSOR_MODULE
    if of_tensor and name in _TENSOR_READS:
        return Break(Reason.TENSOR_VALUE, f"{name.strip('_')}()")
    if _is_from(function, pylayer):
        return Break(Reason.PYLAYER)
    if _is_from(function, autograd) and name in ("backward", "grad"):
        return Break(Reason.BACKWARD)
    if _is_from(function, optimizer, scaling) and name != "__init__":
        return Break(Reason.OPTIMIZER, f"{function.__qualname__}()")
    if of_tensor or _is_from(function, nn):
        caller = rec.segment.place()[-1:]
        from_layer = any(is_own(program.code.co_filename) for program, _ in caller)
        if name in _RUN_TIME_METHODS or from_layer:
            return None
    return Break(Reason.SET_UP, f"{function.__qualname__.removesuffix('.__init__')}()")


def _is_from(function: FunctionType, *modules: ModuleType) -> bool:
    """Whether the function is defined in one of these modules or packages."""
    home = f"{function.__globals__.get('__name__')}."
    return any(home.startswith(f"{module.__name__}.") for module in modules)


def _is_engine_module(value: Any) -> bool:
    name = vars(value).get("__name__") if type(value) is ModuleType else ""
    return f"{name}.".startswith(f"{engine.__name__}.")
