"""The engine's foundations import each other in one direction only."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import sot_notebook.engine

ENGINE = Path(sot_notebook.engine.__file__).parent
FOUNDATIONS = "core", "ops", "kernels", "autograd", "flags", "plans"


def module_name(path):
    parts = path.relative_to(ENGINE.parents[1]).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def imported(path, modules):
    """Wherever they stand: `make lint` leaves out the imports that are only for types."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (member if member in modules else node.module for member in members)


def test_no_import_closes_a_circle():
    paths = {
        module_name(path): path for name in FOUNDATIONS for path in (ENGINE / name).rglob("*.py")
    }
    imports = {name: set(imported(path, paths)) & set(paths) for name, path in paths.items()}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("sot_notebook.engine.core.tensor") < order.index("sot_notebook.engine.flags")
