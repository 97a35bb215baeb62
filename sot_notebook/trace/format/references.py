"""Checks the fields of a decoded run that point into others, which their types cannot do."""

from sot_notebook.trace.format.decoding import damaged
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.run import Saved
from sot_notebook.trace.script import Script
from sot_notebook.trace.translation import Translation


def check_references(run: Saved) -> None:
    match run:
        case Script():
            check_references(run.translation)
        case Translation():
            for code in {step.code for step in run.steps}:
                _check_index(code, len(run.codes), "Step.code", "codes")
            for cause in {each.cause for each in run.recompiles if each.cause is not None}:
                _check_index(cause, len(run.recompiles), "Recompile.cause", "recompiles")
        case Numerics():
            if run.parts_at is not None:
                _check_index(run.parts_at, len(run.comparison), "Numerics.parts_at", "comparison")
            if not all(pair.reference or pair.low for pair in run.comparison):
                raise damaged("a row of Compared has neither a reference nor a low tensor")


def _check_index(index: int, length: int, field: str, target: str) -> None:
    if not 0 <= index < length:
        raise damaged(f"{field} refers to item {index} of {target}, which has {length}")
