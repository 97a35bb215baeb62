"""The faults that can be planted. The lines that plant one end in `# planted: NAME`."""

from collections.abc import Callable
from typing import NamedTuple

KINDS = {
    "never_cleared": "not-cleared",
    "cleared_early": "not-updated",
    "rate_zero": "not-updated",
    "model_rebuilt": "not-updated",
    "rate_too_high": "diverging",
    "left_in_eval": "mode",
    "no_eval": "mode",
    "zero_factor": "zero-gradient",
    "softmax_twice": "loss-input",
}
IN_ANY_LOOP = ("never_cleared", "cleared_early", "rate_zero", "model_rebuilt", "zero_factor")


class Setup(NamedTuple):
    """`train` takes the name of a fault, or nothing, and a number of steps."""

    name: str
    framework: str
    train: Callable[[str, int], None]
    fault: str
