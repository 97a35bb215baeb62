"""What `fingerprint()` keeps of a run: a summary of each tensor, and no tensor."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from sot_notebook.trace.location import Location
from sot_notebook.trace.numerics import Numerics
from sot_notebook.trace.producer import ProducerName

DEFAULT_STEPS = 5

Phase: TypeAlias = Literal["forward", "backward", "update"]
EntryKind: TypeAlias = Literal[
    "result", "data", "parameter", "input", "gradient", "adjusted gradient", "update"
]
"""`data` was made from the user's numbers or came from a loader. An `input` existed beforehand.
An `adjusted gradient` was accumulated, clipped or otherwise computed from gradients."""

TWO_SIDED, POOLED = 8, 16
"""`Summary.two_sided` is a square of this side, and a summary in `StepTotals` has this many."""


def projection_counts(size: int) -> tuple[int, int]:
    """Into how many blocks a tensor of this size is cut, and how many projections each gets."""
    return (1, 16) if size <= 1024 else (min(max(size // 2048, min(size // 256, 32)), 512), 4)


@dataclass(frozen=True, slots=True)
class Summary:
    """One tensor in a few figures. Only the checksum is known of one that Paddle logged."""

    dtype: str
    shape: tuple[int, ...]
    checksum: str
    """Of the elements' bits."""
    norm: float | None = None
    total: float | None = None
    maximum: float | None = None
    nonfinite: int = 0
    """How many elements are NaN or infinite."""
    projections: str = ""
    """Fixed random projections, divided by the norm, as floats in base64."""
    two_sided: str = ""
    """For a matrix that another framework may keep transposed: projections from both sides."""

    @property
    def bit_sum(self) -> str:
        """The part of our checksum that does not depend on the order of the elements."""
        return self.checksum[:8]


@dataclass(frozen=True, slots=True)
class Entry:
    """One tensor of a run, and where it came from."""

    kind: EntryKind
    step: int
    op: str
    summary: Summary
    stack: tuple[Location, ...] = ()
    """The user's lines, outermost first, and then a library's line if one made the call."""
    layer: str = ""
    name: str = ""
    """A parameter's name, or a tensor's in one of Paddle's logs."""
    inputs: tuple[int, ...] = ()
    """The earlier entries that it was computed from."""
    subject: int | None = None
    """For a gradient, the entry that it belongs to. For an update, the parameter as it was."""
    output: int = 0
    """Which of its op's results it is."""
    is_loss: bool = False
    is_custom: bool = False
    """Whether the user wrote its op's derivative."""
    computed_in: str = ""
    """A lower precision than its dtype, if the op may have used one."""
    faint: tuple[float, ...] = ()
    """For an update: the shares of its gradient's nonzero elements that are below 1e-6, 1e-5, ...
    1e-1 of the typical one. An optimizer like Adam magnifies the rounding in those."""

    @property
    def phase(self) -> Phase:
        if self.kind in ("update", "adjusted gradient"):
            return "update"
        return "backward" if self.kind == "gradient" else "forward"

    @property
    def origin(self) -> Location | None:
        """The innermost line that the user wrote."""
        return next((line for line in reversed(self.stack) if not line.library), None)

    def shares_line(self, other: "Entry") -> bool:
        """Whether the same line of the user's made both entries."""
        lines = {it and (it.filename, it.lineno) for it in (self.origin, other.origin)}
        return len(lines) == 1


@dataclass(frozen=True, slots=True)
class StepTotals:
    """One step in brief: its loss, and the gradients and new values of all parameters at once."""

    step: int
    loss: Summary | None = None
    gradients: Summary | None = None
    weights: Summary | None = None
    backward_at: Location | None = None
    updated_at: Location | None = None


@dataclass(frozen=True, slots=True)
class SourceLine:
    """A line of the user's near one that ran, with its indentation."""

    label: str
    """The cell or file, as `Location.label` gives it."""
    lineno: int
    text: str


@dataclass(frozen=True, slots=True)
class FingerprintRecord:
    """A run in summaries. A step is a backward pass, what led to it and the update after it."""

    producer: ProducerName
    environment: str
    title: str = ""
    entries: tuple[Entry, ...] = ()
    """The tensors of the steps that were kept in full, in the order in which they were made."""
    totals: tuple[StepTotals, ...] = ()
    """One for each step. Past 10,000 steps, one for every tenth, and so on."""
    step_count: int = 0
    source: tuple[SourceLine, ...] = ()
    numerics: Numerics | None = None
    log: Literal["", "md5", "checker"] = ""
    """Which of Paddle's own logs it was read from, if any."""
    has_gaps: bool = False
    """Whether part of the steps in full could not be kept. The notes say which."""
    notes: tuple[str, ...] = ()
    error: str | None = None
