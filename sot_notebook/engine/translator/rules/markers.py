"""The functions of `jit` that speak to the translator."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sot_notebook.engine.translator import marks
from sot_notebook.engine.translator.describe import describe
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.rules.table import rule
from sot_notebook.engine.translator.variables import Variable

if TYPE_CHECKING:
    from sot_notebook.engine.translator.recorder import Recorder


def unwrap(rec: Recorder, function: Variable) -> Variable | None:
    """For a `to_static` wrapper, the function to inline in its place."""
    real = function.value
    if marks.is_marked(real.__code__, marks.NOT_STATIC):
        raise Break(Reason.NOT_TO_STATIC, describe(real))
    if not marks.is_marked(real.__code__, marks.STATIC):
        return None
    if rec.vm.frames[0].program.is_module:
        raise Break(Reason.STATIC_CALL)
    index = real.__code__.co_freevars.index("function")
    template = f"{{0}}.__closure__[{index}].cell_contents"
    target = real.__closure__[index].cell_contents
    return rec.segment.derive(target, template, function, label=function.label)


@rule(marks.breakgraph)
def break_graph(rec: Recorder) -> Variable:
    raise Break(Reason.REQUESTED)


@rule(marks.fallback)
def fall_back(rec: Recorder) -> Variable:
    raise Break(Reason.FALLBACK_REQUESTED)


@rule(marks.in_sot)
def in_sot(rec: Recorder) -> Variable:
    return rec.constant(True)
