"""How the recorder models the callables that it does not inline. Each module adds its rules."""

from sot_notebook.engine.translator.rules import (
    attributes,
    classes,
    dicts,
    exceptions,
    functions,
    generators,
    iteration,
    lists,
    markers,
    names,
    operators,
    scalars,
    sets,
    tensors,
)
from sot_notebook.engine.translator.rules.calls import call, call_unpacked
from sot_notebook.engine.translator.rules.generators import new_generator
from sot_notebook.engine.translator.rules.tensors import GraphState

__all__ = [
    "GraphState", "attributes", "call", "call_unpacked", "classes", "dicts", "exceptions",
    "functions", "generators", "iteration", "lists", "markers", "names", "new_generator",
    "operators", "scalars", "sets", "tensors",
]  # fmt: skip
