"""Shows a run that is still going on, as often as that costs little."""

from collections.abc import Callable
from time import monotonic

from sot_notebook.trace.backward import Diagnosis

_SHORTEST_PAUSE = 2.0
"""In seconds. A short cell is over by then, and shows nothing."""
_PAUSE_PER_COST = 100


class Progress:
    """Decides after each backward pass whether to show the report so far.

    Making a report takes a hundredth of the run's time at most.
    """

    def __init__(self, so_far: Callable[[], Diagnosis], show: Callable[[Diagnosis], None]) -> None:
        self._so_far, self._show = so_far, show
        self._started = monotonic()
        self._due = self._started + _SHORTEST_PAUSE
        self._was_bad = False

    def __call__(self, is_bad: bool) -> None:
        start = monotonic()
        is_first_bad, self._was_bad = is_bad and not self._was_bad, self._was_bad or is_bad
        if start >= (self._started + _SHORTEST_PAUSE if is_first_bad else self._due):
            self._show(self._so_far())
            end = monotonic()
            self._due = end + max(_SHORTEST_PAUSE, _PAUSE_PER_COST * (end - start))
