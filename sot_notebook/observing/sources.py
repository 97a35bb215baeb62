"""Notices when a result's line numbers do not fit the file that they are shown from."""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterator

from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Translation


def doubts_about_lines(run: Translation | Diagnosis) -> Iterator[str]:
    """A note for each of the user's files in which a function is not where its code says."""
    files: defaultdict[str, list[Location]] = defaultdict(list)
    for location in _locations(run):
        if location.cell is None and not location.library:
            files[location.filename].append(location)
    for filename, locations in files.items():
        lines = _lines_by_function(filename)
        for location in locations:
            if location.function in lines and location.lineno not in lines[location.function]:
                yield (
                    f"The lines shown from {location.label} may be wrong: {location.function} is "
                    "not where its code says. The file has changed since it was imported, or "
                    "%autoreload has renumbered it, which `%autoreload 2 --full` does not."
                )
                break


def _locations(run: Translation | Diagnosis) -> list[Location]:
    if isinstance(run, Diagnosis):
        return [location for finding in run.findings for location in finding.stack]
    return [each.location for each in (*run.codes, *run.breaks, *run.fallbacks)]  # type: ignore[attr-defined]


def _lines_by_function(filename: str) -> dict[str, set[int]]:
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return {}
    lines: dict[str, set[int]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(each.lineno for each in (node, *node.decorator_list))
            lines.setdefault(node.name, set()).update(range(first, (node.end_lineno or first) + 1))
    return lines
