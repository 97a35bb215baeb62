"""Saves a run to a JSON file and loads it again. Loading executes nothing."""

import json
import os
import re
import secrets
import shutil
from array import array
from itertools import accumulate
from pathlib import Path

from sot_notebook.trace.decoding import FormatError, decode
from sot_notebook.trace.encoding import FORMAT, encode
from sot_notebook.trace.run import Saved
from sot_notebook.trace.sharing import WITHOUT_VALUES

MAX_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 200

_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?', re.DOTALL)
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def save(run: Saved, path: str | os.PathLike[str], values: bool = True) -> None:
    """Write `run` to `path`. With `values=False`, the program's values are left out."""
    write_atomically(path, encode(run, None if values else WITHOUT_VALUES) + b"\n")


def load(
    path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES, max_depth: int = MAX_DEPTH
) -> Saved:
    """Read a saved run, or raise a `ValueError` that names the file and the cause."""
    try:
        return decode(_parse(_read(Path(path).expanduser(), max_bytes), max_depth))
    except FormatError as error:
        raise ValueError(f"Cannot load {os.fspath(path)}: {error}.") from None


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Replace the file in one step, so that a failed write leaves the earlier one whole."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        # A device or a pipe must be written to, not replaced. A folder raises here.
        target.write_bytes(content)
        return
    target = target.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def _read(path: Path, max_bytes: int) -> str:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        # A pipe reports no size, so the read is bounded too.
        content = b"" if size > max_bytes else file.read(size or max_bytes + 1)
    if max(size, len(content)) > max_bytes:
        raise FormatError(f"it is larger than the limit of {max_bytes:,} bytes (max_bytes)")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        if error.end == len(content) and FORMAT.encode() in content:
            raise FormatError("it is cut short, in the middle of a character") from None
        raise FormatError(
            f"it is not a sot_notebook trace: byte {error.start} is not {error.encoding} text"
        ) from None


def _parse(text: str, max_depth: int) -> object:
    if not text.strip():
        raise FormatError("it is empty")
    if not text.lstrip().startswith(("{", "[")):
        raise FormatError(f"it is not a sot_notebook trace: it starts with {text[:20]!r}")
    # Measured before parsing, because the parser recurses.
    changes = array("b", _STRING.sub(b"", text.encode()).translate(_DEPTH_CHANGES, _NOT_BRACKETS))
    if max(accumulate(changes)) > max_depth:
        raise FormatError(f"it is nested deeper than the limit of {max_depth} levels (max_depth)")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it is cut short" if sum(changes) > 0 else "it is not valid JSON"
        raise FormatError(f"{cause} ({error})") from None
