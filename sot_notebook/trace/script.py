"""What `python -m sot_notebook run` saw in one process."""

from dataclasses import dataclass

from sot_notebook.trace.backward import Diagnosis
from sot_notebook.trace.translation import Translation


@dataclass(frozen=True, slots=True)
class Script:
    """One process of a script: its translation, its diagnosis and its place in a job."""

    translation: Translation
    diagnosis: Diagnosis
    started: float
    ended: float
    """Seconds since the epoch, which order the ranks of a job that failed in the same pass."""
    rank: int | None = None
    ranks: int | None = None
    """How many processes the launcher started."""
    terminated: bool = False
    """Whether it was stopped from outside, as a launcher stops the ranks that are left."""
