"""The `mode` warning: training goes on in eval mode, or validation runs with dropout on."""

from .dropout_in_validation import DropoutInValidation
from .left_in_eval import LeftInEvalMode

__all__ = ["DropoutInValidation", "LeftInEvalMode"]
