"""`save` and `load`, in the format of Paddle's `.pdparams` files: a pickle of NumPy arrays."""

import os
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sot_notebook.engine.checkpoints.unpickling import PickledArray, is_plain, unpickle
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.functions.creation import to_tensor
from sot_notebook.engine.ops.dtypes import bfloat16
from sot_notebook.trace.atomic import write_atomically

_NAME_TABLE = "StructuredToParameterName@@"
_SLICE_TABLE = "UnpackBigParamInfor@@"
# Exact types: a subclass, such as an enum, is pickled as a call of its class.
_SCALARS = {type(None), bool, int, float, str, bytes}


def save(obj: Any, path: str | os.PathLike[str], protocol: int = 4) -> None:
    """Write tensors, numbers and strings, nested in dicts, lists and tuples."""
    if protocol not in (2, 3, 4):
        raise ValueError(f"protocol must be 2, 3 or 4, but got {protocol!r}.")
    content = pickle.dumps(_as_arrays(obj), protocol)
    Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)


def load(path: str | os.PathLike[str], *, return_numpy: bool = False) -> Any:
    """Read what `save` or Paddle's `save` wrote. Arrays come back as tensors."""
    try:
        return _as_tensors(unpickle(Path(path).expanduser().read_bytes()), return_numpy)
    except RecursionError:
        cause = "it is nested too deeply, or holds itself"
    except ValueError as error:
        cause = str(error)
    raise ValueError(f"Cannot load {os.fspath(path)}: {cause}.")


def _as_arrays(value: Any) -> Any:
    """What to pickle. Whatever `load` would refuse is refused here, while the data still exists."""
    match value:
        case Tensor():
            array = np.asarray(value._read(), order="C")
            # Paddle stores bfloat16 as its bits.
            return array.view(np.uint16) if value.dtype is bfloat16 else array
        case dict():
            return {_as_key(key): _as_arrays(item) for key, item in value.items()}
        case list():
            return [_as_arrays(item) for item in value]
        case tuple((str(), Tensor() | np.ndarray() as tensor)):
            # A bare array here would be read as a tensor under its own name, and lose the pair.
            return _as_arrays(value[0]), ("", _as_arrays(tensor))
        case tuple():
            return tuple(_as_arrays(item) for item in value)
    if type(value) in _SCALARS:
        return value
    if type(value) is np.ndarray or isinstance(value, np.generic):
        if is_plain(value.dtype):
            return value
        raise TypeError(f"save cannot store an array of {value.dtype}")
    raise TypeError(
        f"save cannot store a {type(value).__name__}. For a layer, save its state_dict()"
    )


def _as_key(key: Any) -> Any:
    if isinstance(key, Tensor):
        raise TypeError("save cannot store a Tensor as a key. Use its name")
    return tuple(map(_as_key, key)) if isinstance(key, tuple) else _as_arrays(key)


def _as_tensors(value: Any, keep_arrays: bool) -> Any:
    match value:
        # Outside a state dict, Paddle stores a tensor as its name and its array.
        case PickledArray(array=array) | tuple((str(), PickledArray(array=array))):
            return _as_tensor(array, keep_arrays)
        case dict():
            return {
                _as_tensors(key, keep_arrays): _as_tensors(item, keep_arrays)
                for key, item in _joined(value).items()
                if key != _NAME_TABLE
            }
        case list() | tuple():
            return type(value)(_as_tensors(item, keep_arrays) for item in value)
    if type(value) in _SCALARS or isinstance(value, np.generic | set | frozenset | bytearray):
        return value
    raise ValueError("it is damaged: part of an array is missing")


def _as_tensor(array: Any, keep_array: bool) -> Any:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if not keep_array:
        # An array that no tensor can hold, such as NumPy's random state, stays an array.
        with suppress(TypeError):
            return to_tensor(array.view(bfloat16.numpy) if array.dtype == np.uint16 else array)
    return array.copy()


def _joined(state: dict[Any, Any]) -> dict[Any, Any]:
    """Under protocols 2 and 3, Paddle stores an array of over 1 GB in slices."""
    if _SLICE_TABLE not in state:
        return state
    state = dict(state)
    try:
        for name, entry in state.pop(_SLICE_TABLE).items():
            slices = [state.pop(part).array for part in entry["slices"]]
            state[name] = PickledArray()
            state[name].array = np.concatenate(slices).reshape(entry["OriginShape"])
    except (AttributeError, KeyError, TypeError):
        raise ValueError("it is damaged: a slice of a large array is missing") from None
    return state
