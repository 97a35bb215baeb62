"""One check for each kind of verdict. A new one is a file here and an entry in `CHECKS`."""

from sot_notebook.diagnosis.check import Check
from sot_notebook.diagnosis.checks import backward_error, missing_gradient, nonfinite

CHECKS: list[type[Check]] = [
    backward_error.BackwardError,
    nonfinite.NonFiniteValues,
    missing_gradient.MissingGradient,
]
