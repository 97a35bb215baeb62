"""The tensor checker's dump: Paddle's `[PRECISION]` lines, each under the source that made it.

A `[SOURCE]` line is JSON and holds until the next. Paddle writes none, and its reader skips them.
"""

import json
import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import TypeAlias

from sot_notebook.engine.flags.checker import precision_line
from sot_notebook.engine.flags.dumps import append
from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import Checked

Folder: TypeAlias = str | os.PathLike[str]
_Source: TypeAlias = tuple[Location | None, str]

_SOURCE = "[SOURCE] "
_PRECISION = re.compile(
    r"\[PRECISION\] (?:\[ERROR\] )?in \[device=[^,]*, op=(.*?), tensor=(.*), dtype=(\w+)\], "
    r"numel=(\d+), (?:num_nan=(\d+), num_inf=(\d+), )?num_zero=(\d+), "
    r"max=(\S+), min=(\S+), mean=([-+]?(?:nan|inf|[\d.]+e[-+]\d\d+))$"
)


class DumpWriter:
    """Starts a new dump. The one that was there is kept as `previous`, which readers ignore."""

    def __init__(self, folder: Folder) -> None:
        self._path = Path(folder).absolute() / "worker_cpu"
        self._source: _Source = None, ""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._path.exists():
                self._path.replace(self._path.with_name("previous"))
            self._path.touch()
        except OSError as error:
            raise ValueError(f"output_dir: cannot write {self._path}: {error.strerror}.") from None

    def write(self, checked: Checked) -> None:
        text = precision_line(checked) + "\n"
        if self._source != (checked.location, checked.layer):
            self._source = checked.location, checked.layer
            source = json.dumps([checked.location and asdict(checked.location), checked.layer])
            text = _SOURCE + source.replace("[PRECISION]", r"\u005bPRECISION]") + "\n" + text
        append(str(self._path), text)


def workers(folder: Folder) -> list[Path]:
    """The dump's files, one for each process or device."""
    if not Path(folder).is_dir():
        raise FileNotFoundError(
            f"{folder} is not a folder. Give a TensorCheckerConfig's output_dir."
        )
    found = sorted(path for path in Path(folder).glob("*worker_*") if path.is_file())
    if not found:
        raise FileNotFoundError(f"{folder} holds no dump: no file in it is named worker_*.")
    return found


def read(path: Path) -> list[Checked]:
    tensors = []
    source: _Source = None, ""
    for number, line in enumerate(_text(path).splitlines(), start=1):
        try:
            if line.lstrip().startswith(_SOURCE):
                source = _read_source(line.lstrip().removeprefix(_SOURCE))
            elif "[PRECISION]" in line:
                tensors.append(_read_tensor(line.rstrip(), source))
        except (ValueError, TypeError, KeyError):
            raise ValueError(
                f"{path} line {number} is cut short or damaged: {line[:200]}"
            ) from None
    if not tensors:
        raise ValueError(f"{path} has no [PRECISION] lines. Dump it with DebugMode.CHECK_ALL.")
    return tensors


def _text(path: Path) -> str:
    content = path.read_bytes()
    # PowerShell writes redirected output as UTF-16.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return content.decode(encoding, errors="replace")


def _read_source(text: str) -> _Source:
    fields, layer = json.loads(text)
    if fields is None:
        return None, str(layer)
    columns = fields["columns"] and tuple(fields["columns"])
    return Location(**{**fields, "columns": columns}), str(layer)


def _read_tensor(line: str, source: _Source) -> Checked:
    if (match := _PRECISION.search(line)) is None:
        raise ValueError(line)
    op, tensor, dtype, *figures = match.groups("0")
    numel, nans, infs, zeros = map(int, figures[:4])
    maximum, minimum, mean = map(float, figures[4:])
    return Checked(op, tensor, dtype, numel, nans, infs, zeros, maximum, minimum, mean, *source)
