"""Tells the user's own files from those of the standard library and of installed packages."""

import os
import re
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path

_STANDARD = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))
_INSTALLED = re.compile(r".*[\\/](?:site|dist)-packages[\\/](\w*)")


@lru_cache(maxsize=4096)
def package_of(filename: str) -> str:
    """The top-level package or module that a library's file belongs to; empty for the user's."""
    if installed := _INSTALLED.match(filename):
        return installed[1] or "a library"
    for prefix in ("<frozen ", *_STANDARD):
        if filename.startswith(prefix):
            return _first_name(filename.removeprefix(prefix)) or "a library"
    # `pip install --target` may put packages in any folder, even beside the user's own files.
    for folder in sys.path:
        if filename.startswith(prefix := os.path.join(os.path.abspath(folder), "")):
            name = _first_name(filename.removeprefix(prefix))
            if name in _installed_in(prefix):
                return name
    return ""


@lru_cache(maxsize=256)
def _installed_in(folder: str) -> set[str]:
    """The top-level names that an installer has recorded in a folder."""
    records = Path(folder).glob("*.dist-info/RECORD")
    lines = (line for record in records for line in record.read_bytes().splitlines())
    return {_first_name(os.fsdecode(line)) for line in lines} - {""}


def _first_name(path: str) -> str:
    return re.split(r"\W", path, maxsplit=1)[0]
