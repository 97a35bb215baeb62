"""Keeps compiled kernels on disk, one file each. Losing it, or any part of it, costs only time."""

import hashlib
import os
import warnings
from pathlib import Path

from sot_notebook.trace.atomic import write_atomically

_DIGEST_SIZE = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("SOT_NOTEBOOK_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sot_notebook")


def read(name: str) -> bytes | None:
    """Read a compiled kernel from the disk.

    None unless the file is exactly what was written under this name: it is going to be run.
    """
    try:
        stored = (folder() / name).read_bytes()
    except OSError:
        return None
    digest, code = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
    return code if digest == _digest(name, code) else None


def write(name: str, code: bytes) -> None:
    try:
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder() / name, _digest(name, code) + code)
    except OSError as error:
        warnings.warn(
            f"Fused kernels cannot be kept in {folder()} ({error.strerror}), so each process "
            "compiles them again. SOT_NOTEBOOK_CACHE chooses another folder.",
            RuntimeWarning,
            stacklevel=1,
        )


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()
