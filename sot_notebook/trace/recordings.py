"""The steps that made a cache entry, kept so that a hit in a later run can lead back to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import cell_number
from sot_notebook.trace.translation import Code, Step


@dataclass(slots=True, eq=False)
class Recording:
    """A stretch of one run's steps. It is plain data, so it keeps none of the program alive."""

    first: int
    """The number of its first step."""
    end: int
    """The number after that of its last step."""
    codes: Sequence[Code]
    """What its steps' `code` indexes."""
    seconds: float
    """How long the entry took to compile."""
    steps: Sequence[Step] = ()
    """Those that the step limit left, once its run has ended."""
    exception_steps: list[Step] = field(default_factory=list)
    """Those at which an exception was raised, taken or done with, whatever the limit."""
    unfinished: Step | None = None
    """Step number `end`, if it was under way. What it does for real may differ in each call."""

    def moved(self, first: int, codes: Sequence[Code], index: Callable[[Code], int]) -> "Recording":
        """A copy for a later run, which numbers it from `first` and has `codes` of its own."""
        relocate = cache(_in_latest_execution)

        @cache
        def code_index(old: int) -> int:
            code = self.codes[old]
            return index(replace(code, location=relocate(code.location)))

        def move(step: Step) -> Step:
            return replace(
                step,
                number=step.number - self.first + first,
                code=code_index(step.code),
                location=relocate(step.location),
                callers=tuple(map(relocate, step.callers)),
                earlier=True,
                cached_graphs=0,
                cached_turns=0,
            )

        return Recording(
            first,
            self.end - self.first + first,
            codes,
            self.seconds,
            list(map(move, self.steps)),
            list(map(move, self.exception_steps)),
            self.unfinished and move(self.unfinished),
        )


def _in_latest_execution(location: Location) -> Location:
    """The location under its cell's newest execution count, in case the cell has run again."""
    return replace(location, cell=cell_number(location.filename) or location.cell)
