"""One check for each kind of verdict. A new one is a file here and an entry in `CHECKS`."""

from sot_notebook.diagnosis.check import Check
from sot_notebook.diagnosis.checks import (
    backward_error,
    forward_error,
    missing_gradient,
    no_graph,
    nonfinite,
)

CHECKS: list[type[Check]] = [
    backward_error.BackwardError,
    nonfinite.NonFiniteValues,
    forward_error.ForwardError,
    no_graph.LossWithoutGraph,
    missing_gradient.MissingGradient,
]
