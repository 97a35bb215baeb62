"""Lists every place from which Paddle's Python code calls an op that is written in C++."""

import inspect
import sys
from types import BuiltinFunctionType, FunctionType
from typing import NamedTuple

import paddle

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
"""Under an outer block, each op is already wrapped."""


class Binding(NamedTuple):
    """An attribute that holds an op."""

    owner: object
    name: str
    op: str


def bindings() -> list[Binding]:
    """Many of Paddle's modules import ops from `_C_ops`, and so hold references of their own."""
    ops = {
        id(inspect.unwrap(function)): name
        for name, function in vars(paddle._C_ops).items()
        if callable(function) and not name.startswith(_SKIPPED)
    }
    functions = [
        Binding(module, name, op)
        for path, module in list(sys.modules.items())
        if path.startswith("paddle.") and not path.startswith(_UNCALLED)
        for name, value in list(vars(module).items())
        if type(value) in _FUNCTIONS and (op := ops.get(id(inspect.unwrap(value))))
    ]
    methods = _METHODS.keys() & vars(paddle.Tensor)
    legacy = _LEGACY_ACTIVATIONS & vars(paddle._legacy_C_ops).keys()
    return [
        *functions,
        *(Binding(paddle.Tensor, name, _METHODS[name]) for name in methods),
        *(Binding(paddle._legacy_C_ops, name, name) for name in legacy),
    ]
