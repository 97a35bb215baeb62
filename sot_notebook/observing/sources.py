"""Notices when a result's line numbers do not fit the file that they are shown from.

That happens when a module is edited after its import. IPython's `%autoreload` does not help: by
default it patches only the functions that changed, and numbers each of those from line 1.
"""

import ast
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from sot_notebook.support.frames import is_library
from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Translation


def forget_edited_files() -> None:
    """Make `linecache` read the user's files again if they have changed."""
    for filename, entry in linecache.cache.copy().items():
        has_date = len(entry) > 1 and entry[1] is not None
        # Generated code may be there under the name of no file, and could not be read again.
        if has_date and not is_library(filename) and os.path.isfile(filename):
            linecache.checkcache(filename)


def stale_source_notes(run: Translation | Diagnosis) -> Iterator[str]:
    """A note for each of the user's files in which a function is not where its code says."""
    files: defaultdict[str, list[Location]] = defaultdict(list)
    for location in _locations(run):
        if location.cell is None and not location.library:
            files[location.filename].append(location)
    for filename, locations in files.items():
        if name := _misplaced_function(filename, locations):
            yield (
                f"The lines shown from {locations[0].label} may be wrong: {name} is not where its "
                "code says. The file has changed since it was imported, or %autoreload has "
                "renumbered it, which `%autoreload 2 --full` does not."
            )


def _locations(run: Translation | Diagnosis) -> list[Location]:
    if isinstance(run, Diagnosis):
        return [
            location for finding in (*run.findings, *run.warnings) for location in finding.stack
        ]
    stops = *run.breaks, *run.fallbacks
    return [code.location for code in run.codes] + [stop.location for stop in stops]


def _misplaced_function(filename: str, locations: list[Location]) -> str | None:
    spans = _function_spans(filename)
    shown = [location for location in locations if location.function in spans]
    for location in shown:
        if not any(location.lineno in span for span in spans[location.function]):
            return location.function
    # A shift by a line or two stays inside the function, and only its code can tell.
    names = {location.function for location in shown}
    for code in _loaded_code(filename):
        if code.co_name in names and code.co_firstlineno not in (s[0] for s in spans[code.co_name]):
            return code.co_name
    return None


def _function_spans(filename: str) -> dict[str, list[range]]:
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return {}
    spans: dict[str, list[range]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            spans.setdefault(node.name, []).append(range(first, (node.end_lineno or first) + 1))
    return spans


def _loaded_code(filename: str) -> Iterator[CodeType]:
    """The code of each function and method in the module that was loaded from the file."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and vars(module).get("__file__") == filename:
            members = list(vars(module).values())
            classes = [each for each in members if issubclass(type(each), type)]
            for member in members + [each for cls in classes for each in vars(cls).values()]:
                function = type(member) is FunctionType and vars(member).get("__wrapped__", member)
                if type(function) is FunctionType and function.__code__.co_filename == filename:
                    yield function.__code__
