"""Saves a run to a JSON file and loads it again. Loading executes nothing."""

import json
import os
import re
from array import array
from itertools import accumulate
from pathlib import Path

from sot_notebook.trace import foreign
from sot_notebook.trace.atomic import write_atomically
from sot_notebook.trace.format.decoding import FormatError, decode
from sot_notebook.trace.format.encoding import FORMAT, encode
from sot_notebook.trace.format.references import check_references
from sot_notebook.trace.run import Saved
from sot_notebook.trace.sharing import WITHOUT_VALUES

MAX_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 200

_OPENING = f'{{"format":"{FORMAT}"'
_MARK = re.compile(rf'"format"\s*:\s*"{FORMAT}"')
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
        run = decode(_parse(_as_text(_read(Path(path).expanduser(), max_bytes)), max_depth))
        check_references(run)
    except FormatError as error:
        raise ValueError(f"Cannot load {os.fspath(path)}: {error}.") from None
    return run


def _read(path: Path, max_bytes: int) -> bytes:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        # A pipe reports no size, so the read is bounded too.
        content = b"" if size > max_bytes else file.read(size or max_bytes + 1)
    if max(size, len(content)) > max_bytes:
        raise FormatError(f"it is larger than the limit of {max_bytes:,} bytes (max_bytes)")
    return content


def _as_text(content: bytes) -> str:
    """The text of a trace. Any other file is refused here, so that a large one is never parsed."""
    encoding, fault = json.detect_encoding(content), None
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        text, fault = content.decode(encoding, errors="ignore"), error
    # A crash can leave the end of a file filled with zeros.
    text = text.rstrip("\0 \t\r\n")
    if not (text or fault):
        raise FormatError("it is empty")
    if text and _OPENING.startswith("".join(text[: foreign.HEAD].split())):
        raise FormatError("it is cut short")
    if not (re.match(r"\s*\{", text) and _MARK.search(text)):
        raise FormatError(f"it is not a sot_notebook trace, but {foreign.describe(content)}")
    if fault and fault.end == len(fault.object):
        raise FormatError("it is cut short, in the middle of a character")
    if fault:
        raise FormatError(f"byte {fault.start:,} is not {fault.encoding} text. Save it as UTF-8")
    return text


def _parse(text: str, max_depth: int) -> object:
    # Measured before parsing, because the parser recurses.
    changes = array("b", _STRING.sub(b"", text.encode()).translate(_DEPTH_CHANGES, _NOT_BRACKETS))
    if max(accumulate(changes)) > max_depth:
        raise FormatError(f"it is nested deeper than the limit of {max_depth} levels (max_depth)")
    try:
        return json.loads(text, parse_float=_number)
    except (ValueError, RecursionError) as error:
        cause = "it is cut short" if sum(changes) > 0 else "it is not valid JSON"
        raise FormatError(f"{cause} ({error})") from None


def _number(spelling: str) -> float:
    """Parse a JSON number, as an int if it is whole.

    JSON has one kind of number, so a tool that rewrites a file may spell 1 as 1.0.
    """
    number = float(spelling)
    return int(number) if number.is_integer() and not spelling.startswith("-0") else number
