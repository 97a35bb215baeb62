"""One check for each kind of verdict. A new one is a file here and an entry in `CHECKS`."""

from sot_notebook.diagnosis.check import Check
from sot_notebook.diagnosis.checks import (
    backward_error,
    broadcast,
    diverging,
    forward_error,
    loss_input,
    missing_gradient,
    mode,
    no_gradient,
    no_graph,
    nonfinite,
    not_cleared,
    not_updated,
    vanishing,
    zero_gradient,
)
from sot_notebook.diagnosis.checks.not_updated.remade import ParametersRemade
from sot_notebook.diagnosis.training.check import TrainingCheck

CHECKS: list[type[Check]] = [
    backward_error.BackwardError,
    nonfinite.NonFiniteValues,
    forward_error.ForwardError,
    no_graph.LossWithoutGraph,
    missing_gradient.MissingGradient,
]

TRAINING_CHECKS: list[type[TrainingCheck]] = [
    loss_input.ProbabilitiesAsLogits,
    broadcast.ColumnMeetsRow,
    not_cleared.GradientsNotCleared,
    not_updated.ParametersNotUpdated,
    ParametersRemade,
    no_gradient.HeldWithoutGradient,
    diverging.Divergence,
    vanishing.GradientsVanish,
    zero_gradient.GradientAlwaysZero,
    mode.LeftInEvalMode,
    mode.DropoutInValidation,
]
"""Those that give warnings. One whose fault can be another's symptom comes after it."""
