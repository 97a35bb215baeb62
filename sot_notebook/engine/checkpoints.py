"""`save` and `load`, in the format of Paddle's `.pdparams` files: a pickle of NumPy arrays."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.creation import to_tensor
from sot_notebook.engine.ops.dtypes import bfloat16
from sot_notebook.trace.files import write_atomically

_NAME_TABLE = "StructuredToParameterName@@"
_DATA_ONLY = {
    ("collections", "OrderedDict"),
    ("builtins", "tuple"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),
}


class _DataUnpickler(pickle.Unpickler):
    """A checkpoint is often someone else's file, so it may name no other class or function."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        if (module, name) not in _DATA_ONLY:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, which is not plain data")
        return super().find_class(module, name)


def save(obj: Any, path: str | os.PathLike[str], protocol: int = 4) -> None:
    """Write tensors, numbers and strings, nested in dicts, lists and tuples."""
    data = pickle.dumps(_as_arrays(obj), protocol)
    Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, data)


def load(path: str | os.PathLike[str], *, return_numpy: bool = False) -> Any:
    """Read what `save` or Paddle's `save` wrote. Arrays come back as tensors."""
    data = Path(path).expanduser().read_bytes()
    try:
        stored = _DataUnpickler(io.BytesIO(data), encoding="latin1").load()
    except Exception as error:
        raise ValueError(f"{path} is not a checkpoint that can be loaded: {error}") from error
    return _as_tensors(stored, return_numpy)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Tensor):
        array = np.asarray(value._read(), order="C")
        # Paddle stores bfloat16 as its bits.
        return array.view(np.uint16) if value.dtype is bfloat16 else array
    if isinstance(value, dict):
        return {key: _as_arrays(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_arrays(item) for item in value]
    if isinstance(value, tuple):
        return tuple(_as_arrays(item) for item in value)
    if value is None or isinstance(value, int | float | str | bytes | np.ndarray | np.generic):
        return value
    raise TypeError(
        f"save cannot store a {type(value).__name__}. For a layer, save its state_dict()"
    )


def _as_tensors(value: Any, keep_arrays: bool) -> Any:
    match value:
        # Outside a state dict, Paddle stores a tensor as its name and its array.
        case (np.ndarray() as array) | tuple((str(), np.ndarray() as array)):
            if keep_arrays:
                return array
            return to_tensor(array.view(bfloat16.numpy) if array.dtype == np.uint16 else array)
        case dict():
            kept = (key for key in value if key != _NAME_TABLE)
            return {key: _as_tensors(value[key], keep_arrays) for key in kept}
        case list() | tuple():
            return type(value)(_as_tensors(item, keep_arrays) for item in value)
    return value
