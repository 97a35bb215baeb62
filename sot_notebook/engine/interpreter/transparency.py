"""Marks Python code that stands for something CPython does in C.

It may be interpreted like any other, but it leaves no step, no traceback entry and no frame.
"""

from types import CodeType

_files: set[str] = set()


def make_transparent(filename: str) -> None:
    _files.add(filename)


def is_transparent(code: CodeType) -> bool:
    return code.co_filename in _files
