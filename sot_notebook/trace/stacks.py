"""Turns raw stacks into source locations. That is slow, so it waits until one is shown."""

import itertools
import linecache
import sys
import weakref
from collections.abc import Iterator, Mapping
from types import CodeType

from sot_notebook.support.frames import RawStack, Site, is_library, is_own, running_frames
from sot_notebook.support.libraries import package_of
from sot_notebook.support.resumed_code import original_frames
from sot_notebook.trace.location import Location

# Keyed by id: code objects from different cells compare equal.
_generated: dict[int, Mapping[int, RawStack]] = {}


def stands_for(code: CodeType, lines: Mapping[int, RawStack]) -> None:
    """Declare which of the user's frames each line of generated `code` was made from."""
    _generated[id(code)] = lines
    weakref.finalize(code, _generated.pop, id(code))


def resolve(stack: RawStack) -> tuple[Location, ...]:
    """Format a stack, outermost first, from the user's first frame and without our own."""
    sites = [site for site in original_frames(expand(stack)) if not is_own(site[0].co_filename)]
    locations = (locate(*site) for site in reversed(sites))
    return tuple(itertools.dropwhile(lambda location: location.library, locations))


def user_line(stack: tuple[Location, ...]) -> Location | None:
    """The innermost line of a resolved stack that the user wrote."""
    return next((location for location in reversed(stack) if not location.library), None)


def is_users(location: Location) -> bool:
    """Whether the user wrote this line.

    Code without a file, such as a dataclass's `__init__`, is a library's work too.
    """
    return not location.library and location.filename != "<string>"


def users_running_line() -> Location | None:
    """The innermost line of the user's that this thread is running."""
    frames = (frame for frame in running_frames() if not is_library(frame.f_code.co_filename))
    return next(filter(is_users, (locate(it.f_code, it.f_lasti) for it in frames)), None)


def locate(code: CodeType, offset: int) -> Location:
    """The location of the instruction at `offset`."""
    lineno = line_number(code, offset)
    if sys.version_info >= (3, 11):
        positions = itertools.islice(code.co_positions(), max(offset, 0) // 2, None)
        _, last_lineno, start, end = next(positions)
        if start is not None:
            span = start, end if last_lineno == lineno else None
            return locate_line(code.co_filename, lineno, code.co_name, span)
    return locate_line(code.co_filename, lineno, code.co_name)


def locate_line(
    filename: str, lineno: int, function: str = "", span: tuple[int, int | None] | None = None
) -> Location:
    """The location of a line. `span` is in UTF-8 bytes, as code objects record columns."""
    text = linecache.getline(filename, lineno).rstrip()
    line = text.lstrip()
    columns = None
    if span is not None and line:
        indent, encoded = len(text) - len(line), text.encode(errors="replace")
        start, end = (len(encoded[:edge].decode(errors="ignore")) - indent for edge in span)
        columns = (max(start, 0), end) if end > max(start, 0) else None
    cell = cell_number(filename)
    if cell is not None and function == "<module>":
        function = "<cell>"
    library = is_library(filename), package_of(filename)
    return Location(filename, lineno, line, function, cell, columns, *library)


def line_number(code: CodeType, offset: int) -> int:
    """The line of the instruction at `offset`, or of the nearest earlier one that has a line."""
    found = code.co_firstlineno
    for start, _, lineno in code.co_lines():
        if start > offset:
            break
        found = lineno or found
    return found


def cell_number(filename: str) -> int | None:
    """The execution count of the cell that IPython compiled under `filename`, if it did."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    named = shell and shell.compile.format_code_name(filename)
    return int("".join(filter(str.isdigit, named[1]))) if named else None


def expand(stack: RawStack) -> Iterator[Site]:
    """The sites of a stack, innermost first, with generated code replaced by its source's."""
    for code, offset in stack:
        lines = _generated.get(id(code))
        sites = [(code, offset)] if lines is None else lines.get(line_number(code, offset), [])
        yield from sites
        if sites and sites[-1][0].co_name == "<module>":
            return
