"""The tensor checker's dump: Paddle's `[PRECISION]` lines, each under the source that made it.

A `[SOURCE]` line is JSON and holds until the next. Paddle writes none, and its reader skips them.
"""

import json
import os
import re
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from sot_notebook.engine.flags.checker import precision_line
from sot_notebook.engine.flags.dumps import append
from sot_notebook.trace import foreign
from sot_notebook.trace.files import MAX_BYTES
from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import Checked

Folder: TypeAlias = str | os.PathLike[str]
_Source: TypeAlias = tuple[Location | None, str]

_SOURCE = "[SOURCE] "
_PRECISION = re.compile(
    r"\[PRECISION\] (?:\[ERROR\] )?in \[device=([^,]*), op=(.*?), tensor=(.*), dtype=(\w+)\], "
    r"numel=(\d+), (?:num_nan=(\d+), num_inf=(\d+), )?num_zero=(\d+), "
    r"max=(\S+), min=(\S+), mean=([-+]?(?:nan|inf|[\d.]+e[-+]\d\d+))$"
)
# A log taken from a terminal keeps its colours.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# What editors and file managers leave beside a file.
_STRAY = re.compile(r"^[.#]|(~|\.bak|\.orig|Zone\.Identifier)$")


class DumpWriter:
    """Starts a new dump. The one that was there is kept as `previous`, which readers ignore."""

    def __init__(self, folder: Folder) -> None:
        self._path = Path(folder).expanduser().absolute() / "worker_cpu"
        self._source: _Source = None, ""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._path.exists():
                self._path.replace(self._path.with_name("previous"))
            self._path.touch()
        except OSError as error:
            raise ValueError(f"output_dir: cannot write {self._path}: {error.strerror}.") from None

    def write(self, checked: Checked) -> None:
        source = checked.location, checked.layer
        heading = "" if source == self._source else _source_line(*source)
        try:
            append(str(self._path), f"{heading}{precision_line(checked)}\n")
        except OSError as error:
            raise type(error)(error.errno, error.strerror, str(self._path)) from None
        self._source = source


def workers(folder: Folder) -> list[Path]:
    """The dump's files, one for each process or device."""
    path = Path(folder).expanduser()
    if not path.is_dir():
        raise FileNotFoundError(
            f"{folder} is not a folder. Give a TensorCheckerConfig's output_dir."
        )
    found = [
        file for file in path.glob("*worker_*") if file.is_file() and not _STRAY.search(file.name)
    ]
    if not found:
        raise FileNotFoundError(f"{folder} holds no dump: no file in it is named worker_*.")
    return sorted(found)


def read(path: Path, max_bytes: int = MAX_BYTES) -> list[Checked]:
    if path.stat().st_size > max_bytes:
        raise ValueError(
            f"{path} is larger than the limit of {max_bytes:,} bytes (max_bytes). "
            "Dump fewer steps, with debug_step."
        )
    with path.open("rb") as file:
        head = file.read(foreign.HEAD)
    tensors = []
    source: _Source = None, ""
    # PowerShell writes redirected output as UTF-16.
    with path.open(encoding=json.detect_encoding(head), errors="replace") as lines:
        for number, raw in enumerate(lines, start=1):
            line = _COLOUR.sub("", raw).strip()
            try:
                if "[PRECISION]" in line:
                    tensors.append(_read_tensor(line, source))
                elif _SOURCE in line:
                    source = _read_source(line.partition(_SOURCE)[2])
            except (ValueError, RecursionError):
                raise ValueError(
                    f"{path} line {number} is cut short or damaged: {line[:200]!r}"
                ) from None
    if not tensors:
        raise ValueError(
            f"{path} has no [PRECISION] lines: it is {foreign.describe(head) if head else 'empty'}."
            " Make a dump with DebugMode.CHECK_ALL."
        )
    return tensors


def _source_line(location: Location | None, layer: str) -> str:
    text = json.dumps({"location": location and asdict(location), "layer": layer})
    return _SOURCE + text.replace("[PRECISION]", r"\u005bPRECISION]") + "\n"


# Every training step repeats the same lines, which can then share their records.
@lru_cache(maxsize=4096)
def _read_source(text: str) -> _Source:
    match json.loads(text):
        case {"location": location, "layer": str(layer)}:
            return None if location is None else _read_location(location), layer
    raise ValueError(text)


def _read_location(fields: object) -> Location:
    match fields:
        case {
            "filename": str(filename),
            "lineno": int(lineno),
            "line": str(line),
            "function": str(function),
            "cell": int() | None as cell,
            "columns": [int(), int()] | None as columns,
            "library": bool(library),
        }:
            span = None if columns is None else (columns[0], columns[1])
            return Location(filename, lineno, line, function, cell, span, library)
    raise ValueError(fields)


def _read_tensor(line: str, source: _Source) -> Checked:
    # Two in one line are the writes of two processes, one of them cut.
    if line.count("[PRECISION] ") > 1 or (match := _PRECISION.search(line)) is None:
        raise ValueError(line)
    device, op, tensor, dtype, *figures = match.groups("0")
    numel, nans, infs, zeros = map(int, figures[:4])
    maximum, minimum, mean = map(float, figures[4:])
    return Checked(
        op, tensor, dtype, numel, nans, infs, zeros, maximum, minimum, mean, *source, device
    )
