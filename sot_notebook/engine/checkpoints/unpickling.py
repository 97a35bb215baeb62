"""Reads a pickle of plain data and arrays, without calling anything that the pickle names.

A checkpoint is often someone else's file. Not even NumPy's constructors are handed its state:
they trust it, and a damaged file could crash the process.
"""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from sot_notebook.support.errors import describe_error
from sot_notebook.trace import foreign

_PLAIN_DTYPE = re.compile(r"[<>|=][biufcSU]\d+")


def is_plain(dtype: np.dtype[Any]) -> bool:
    """Whether arrays of this type can be read back: numbers and strings."""
    return _PLAIN_DTYPE.fullmatch(dtype.str) is not None


class _PickledDType:
    def __init__(self, code: str, *options: object) -> None:
        self._code, self._byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._byte_order = state[1]

    def array_of(self, content: bytes | str) -> Any:
        spelling = self._byte_order + self._code
        if not _PLAIN_DTYPE.fullmatch(spelling):
            raise _NotPlainError(f"an array of type {self._code:.20}")
        # Python 2 wrote bytes as a string.
        return np.frombuffer(_as_bytes(content) if isinstance(content, str) else content, spelling)


class PickledArray:
    """Stands where the pickle has an array, which `array` then views read-only."""

    array: Any
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, *options: object) -> None:
        """The content comes later, as state."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, shape, dtype, is_fortran, content = state
        self.array = dtype.array_of(content).reshape(shape, order="F" if is_fortran else "C")


def _from_buffer(content: bytes, dtype: _PickledDType, shape: Any, order: str) -> PickledArray:
    pickled = PickledArray()
    pickled.__setstate__((shape, dtype, order == "F", content))
    return pickled


def _scalar(dtype: _PickledDType, content: bytes) -> object:
    return dtype.array_of(content)[0] if content else ""


def _as_bytes(text: str = "", encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


class _Mapping(dict[Any, Any]):
    """An OrderedDict, whose attributes are not data."""

    def __setstate__(self, state: object) -> None:
        pass


_STAND_INS = {
    "collections.OrderedDict": _Mapping,
    "builtins.tuple": tuple,
    "builtins.bytes": _as_bytes,
    "_codecs.encode": _as_bytes,
    "numpy.dtype": _PickledDType,
    "numpy.ndarray": PickledArray,
    "numpy._core.multiarray._reconstruct": PickledArray,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
}


class _NotPlainError(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
        if (stand_in := _STAND_INS.get(f"{module}.{name}")) is None:
            raise _NotPlainError(f"a {module:.100}.{name:.100}")
        # A new function each time, because a pickle can set attributes on what it is given.
        return lambda *arguments: stand_in(*arguments)  # type: ignore[operator]


def unpickle(content: bytes) -> Any:
    """The data in a pickle, or a `ValueError` with the cause, worded to follow a file's name."""
    if not content:
        raise ValueError("it is empty")
    if not content.startswith(pickle.PROTO):
        raise ValueError(f"it is not a checkpoint, but {foreign.describe(content)}")
    if content[1:2] > bytes([pickle.HIGHEST_PROTOCOL]):
        raise ValueError(f"it is in pickle protocol {content[1]}, which is newer than this Python")
    _check_opcodes(content)
    try:
        return _Unpickler(io.BytesIO(content), encoding="latin1").load()
    except _NotPlainError as error:
        raise ValueError(f"it holds {error}, which is not plain data") from None
    except Exception as error:
        raise ValueError(f"it is damaged ({describe_error(error)})") from None


def _check_opcodes(content: bytes) -> None:
    """The unpickler allocates whatever a length or a memo index asks for, before it checks it."""
    stream = io.BytesIO(content)
    try:
        for opcode, argument, position in pickletools.genops(stream):
            if opcode.name.endswith("PUT") and argument > position:  # type: ignore[operator]
                raise ValueError(f"at position {position}, memo index {argument}")
    except (ValueError, OverflowError) as error:
        # A crash can leave the end of a file filled with zeros.
        is_cut = not stream.read().strip(b"\0")
        raise ValueError("it is cut short" if is_cut else f"it is damaged ({error})") from None
