"""How the recorder models the callables that it does not inline. Each module adds its rules."""

from sot_notebook.engine.translator.rules import (  # noqa: F401
    assignments,
    attributes,
    classes,
    copies,
    deques,
    dicts,
    exceptions,
    functions,
    generators,
    iteration,
    layers,
    lists,
    markers,
    names,
    numeric,
    operators,
    rearranging,
    scalars,
    sets,
    tensors,
)
from sot_notebook.engine.translator.rules.calls import call, call_unpacked
from sot_notebook.engine.translator.rules.generators import new_generator
from sot_notebook.engine.translator.rules.tensors import GraphState

__all__ = ["GraphState", "call", "call_unpacked", "new_generator"]
