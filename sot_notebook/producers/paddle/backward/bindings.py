"""Lists every place from which Python code calls an op that is written in C++."""

import sys
from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import paddle

from sot_notebook.support.frames import is_own, running_frames
from sot_notebook.support.patches import Globals

_OPERATORS = (
    "add radd sub rsub mul rmul div rdiv truediv rtruediv floordiv rfloordiv pow rpow mod rmod "
    "matmul rmatmul gt ge lt le eq ne"
)
_METHODS = {
    **{f"__{name}__": f"__{name}__" for name in _OPERATORS.split()},
    "_getitem_dygraph": "getitem",
    "_setitem_dygraph": "setitem",
    "_copy_to": "clone",
    "clone": "clone",
    "contiguous": "clone",
}
"""The tensor's methods that are written in C++, and their ops. The rest go through `_C_ops`."""
_LEGACY_ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "mish", "tanh"),
    *("sigmoid", "hard_sigmoid", "hard_swish", "softplus", "softsign", "softmax"),
}
"""What the `act` of `BatchNorm` and `scale` may name."""
# These give memory that holds whatever was there before, or are watched apart.
_SKIPPED = ("empty", "run_program", "assign_value_")
_UNCALLED = ("paddle.base.libpaddle", "paddle._pir_ops")
"""The modules that `_C_ops` is filled from."""
_FUNCTIONS = BuiltinFunctionType, FunctionType


class Binding(NamedTuple):
    """An attribute that holds an op."""

    owner: object
    name: str
    op: str


def bindings() -> list[Binding]:
    """A module that imports an op, Paddle's or the user's, holds a reference of its own."""
    ops = {
        id(_unwatched(function)): name
        for name, function in vars(paddle._C_ops).items()
        if callable(function) and not name.startswith(_SKIPPED)
    }
    functions = [
        Binding(Globals(scope), name, op)
        for scope in _scopes()
        for name, value in list(scope.items())
        if type(value) in _FUNCTIONS and (op := ops.get(id(_unwatched(value))))
    ]
    methods = _METHODS.keys() & vars(paddle.Tensor)
    legacy = _LEGACY_ACTIVATIONS & vars(paddle._legacy_C_ops).keys()
    return [
        *functions,
        *(Binding(paddle.Tensor, name, _METHODS[name]) for name in methods),
        *(Binding(paddle._legacy_C_ops, name, name) for name in legacy),
    ]


def _scopes() -> Iterable[dict[str, Any]]:
    """The globals of every module, and of running code that belongs to none."""
    modules = (
        module
        for path, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType) and not path.startswith(_UNCALLED)
    )
    # vars() would make a lazy module load.
    scopes = [ModuleType.__getattribute__(module, "__dict__") for module in modules]
    scopes += (frame.f_globals for frame in running_frames())
    return {id(scope): scope for scope in scopes}.values()


def _unwatched(function: Any) -> object:
    """An outer block has wrapped each op, and an import during an earlier one kept its wrapper."""
    while type(function) is FunctionType and is_own(function.__code__.co_filename):
        if not hasattr(function, "__wrapped__"):
            break
        function = function.__wrapped__
    return function
