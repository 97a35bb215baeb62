"""Reports PyTorch's forward and backward passes to the diagnosis."""

from contextlib import AbstractContextManager

from sot_notebook.adapters.support import TORCH
from sot_notebook.diagnosis import Diagnoser
from sot_notebook.trace.backward import Diagnosis


def observing(diagnoser: Diagnoser) -> AbstractContextManager[None]:
    """Report what PyTorch does in this thread to `diagnoser`."""
    return TORCH.observing("backward.hooks", diagnoser.note, diagnoser)


def post_mortem(error: BaseException | None) -> Diagnosis | None:
    """Diagnose `error` if it came out of a PyTorch backward pass. Nothing is run again."""
    from sot_notebook.adapters.torch.backward import postmortem

    return postmortem.diagnose(error) if isinstance(error, Exception) else None
