"""Chooses which steps to keep when a run has more than the limit."""

from collections import deque
from operator import attrgetter

from sot_notebook.trace.translation import Step


class StepSampler:
    """Keeps the first steps, the last steps, and those between that are new or failing."""

    def __init__(self, limit: int) -> None:
        if limit < 0:
            raise ValueError(f"max_steps must be 0 or more, not {limit}")
        self.limit = limit
        self.count = 0
        """The next step's number."""
        self._early: list[Step] = []
        self._recent: deque[Step] = deque()
        self._seen: set[tuple[int, int]] = set()

    def take_number(self) -> int:
        """The number for a step that will be added later."""
        self.count += 1
        return self.count - 1

    def add(self, step: Step) -> None:
        self.count = max(self.count, step.number + 1)
        place = step.code, step.offset
        notable = place not in self._seen or any(
            event.kind in ("raise", "break", "fallback") for event in step.events
        )
        self._seen.add(place)
        # Half of the room goes to the first steps, a quarter to notable ones, the rest to the last.
        if len(self._early) < (self.limit * 3 // 4 if notable else self.limit // 2):
            self._early.append(step)
        else:
            self._recent.append(step)
        if len(self._early) + len(self._recent) > self.limit:
            self._recent.popleft()

    def kept(self) -> tuple[Step, ...]:
        return tuple(sorted([*self._early, *self._recent], key=attrgetter("number")))
