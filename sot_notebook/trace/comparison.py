"""What `compare()` found: where two runs part, and how far apart they are along the way."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from sot_notebook.trace.fingerprint import Phase, SourceLine
from sot_notebook.trace.location import Location
from sot_notebook.trace.producer import ProducerName

Cause: TypeAlias = Literal["mathematics", "data", "weights", "precision", "random", "unknown"]


@dataclass(frozen=True, slots=True)
class Difference:
    """The first place where inputs that agree give results that do not."""

    phase: Phase
    step: int
    layer: str
    op: str
    message: str
    origin: Location | None
    """The line in the second run."""
    other_origin: Location | None
    """The line in the first run."""
    cause: Cause = "unknown"
    explanation: str = ""
    inside: Location | None = None
    """The library's line that `origin` led to, if the op was called from a library."""
    other_inside: Location | None = None


@dataclass(frozen=True, slots=True)
class PairedTensor:
    """A tensor of the second run beside its counterpart in the first."""

    phase: Phase
    step: int
    layer: str
    op: str
    differs: bool
    difference: float | None
    """The distance between the two as a share of the larger norm. None if only checksums say."""
    allowance: float | None
    """How much of it rounding would explain."""
    origin: Location | None = None
    other_origin: Location | None = None
    other_op: str = ""
    name: str = ""
    stack: tuple[Location, ...] = ()
    other_stack: tuple[Location, ...] = ()
    """These two are for logs, which have stacks and no source."""


@dataclass(frozen=True, slots=True)
class ComparedRun:
    """One of the two runs, with the source lines that the Compare view shows."""

    name: str
    environment: str
    source: tuple[SourceLine, ...] = ()


@dataclass(frozen=True, slots=True)
class ComparisonRecord:
    """Everything that `compare()` found."""

    producer: ProducerName
    """That of the first run."""
    environment: str
    verdict: Literal["agree", "part", "undecided"]
    """It is undecided when no difference was found, but too little could be paired to say more."""
    message: str
    runs: tuple[ComparedRun, ComparedRun]
    first: Difference | None = None
    pairs: tuple[PairedTensor, ...] = ()
    """In the order of the run. Past 2,000 they are thinned, keeping the largest differences."""
    parts_at: int | None = None
    """The index of `first` in `pairs`."""
    pair_count: int = 0
    title: str = ""
    notes: tuple[str, ...] = ()
