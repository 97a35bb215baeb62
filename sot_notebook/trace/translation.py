"""What a translator did during one run. `None` in a field means the producer cannot observe it."""

from dataclasses import dataclass, field
from typing import Literal

from sot_notebook.trace.location import Location
from sot_notebook.trace.producer import ProducerName


@dataclass(frozen=True, slots=True)
class Value:
    """A short description of a value. It never refers to the value itself."""

    text: str
    """`3`, `'relu'`, `Tensor(float32[2, 3])`: no addresses, and made without running user code."""
    origin: str = ""
    """The expression or graph variable it came from, such as `self.weight` or `t3`."""

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Local:
    name: str
    value: Value


@dataclass(frozen=True, slots=True)
class ExceptionEntry:
    """One item of the ExceptionStack."""

    text: str
    """Like `KeyError('k')`."""
    state: Literal["in flight", "handled"]
    cause: str | None = None
    context: str | None = None

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Handler:
    """Where an exception would go: an entry of the block stack, or an exception-table row."""

    kind: Literal["block", "table"]
    target: int
    """The offset that the exception jumps to."""
    lineno: int | None
    """The first line of the user's that then runs; `None` if the exception leaves the function."""
    covers: tuple[int, int] | None = None
    """The offsets that a table row protects, the end excluded."""
    cleanup: bool = False
    """Whether `target` is clean-up code that the compiler added, which runs before `lineno`."""


@dataclass(frozen=True, slots=True)
class Instruction:
    offset: int
    opname: str
    argument: str
    lineno: int | None


@dataclass(frozen=True, slots=True)
class Code:
    """A function or cell statement that steps ran in."""

    name: str
    location: Location
    """Its first line."""
    source: tuple[str, ...]
    """Its lines, from `location.lineno` on, with their indentation."""
    instructions: tuple[Instruction, ...]


@dataclass(frozen=True, slots=True)
class Event:
    """Something that a step caused."""

    kind: Literal["guard", "op", "effect", "break", "fallback", "raise"]
    text: str


@dataclass(frozen=True, slots=True)
class Step:
    """One instruction, with the state just before it ran."""

    number: int
    """Its position among all steps of the run. Numbers jump where steps were dropped."""
    opname: str
    offset: int
    code: int
    """An index into `Translation.codes`."""
    location: Location
    callers: tuple[Location, ...]
    """The inlined calls that led here, outermost first."""
    stack: tuple[Value, ...] | None
    locals: tuple[Local, ...] | None
    exceptions: tuple[ExceptionEntry, ...] | None
    """The ExceptionStack, oldest first."""
    handlers: tuple[Handler, ...] | None
    """Innermost last."""
    events: tuple[Event, ...] = ()
    cleanup: bool = False
    """Whether the compiler added it, to tidy up after an exception. Its line is the raise's."""
    earlier: bool = False
    """Whether an earlier run recorded it, values included, and this run hit that cache entry."""
    cached_graphs: int = 0
    """How many graphs ran from the cache since the step before, and so have no steps."""
    cached_turns: int = 0
    """How many turns of loops ran from the cache since the step before."""

    @property
    def depth(self) -> int:
        return len(self.callers)


@dataclass(frozen=True, slots=True)
class Guard:
    """One condition for reusing a cache entry."""

    expression: str
    location: Location | None
    """The line that made the recording depend on it."""


@dataclass(frozen=True, slots=True)
class GraphOp:
    name: str
    inputs: tuple[str, ...]
    """Names of graph inputs or of earlier ops' outputs."""
    outputs: tuple[str, ...]
    result: str
    """Like `float32[2, 3]`."""
    location: Location | None


@dataclass(frozen=True, slots=True)
class Kernel:
    """Generated source that stands in for some of a graph's ops."""

    name: str
    device: Literal["cpu", "cuda"]
    source: str


@dataclass(frozen=True, slots=True)
class Path:
    """One way in which a cached graph has run: as a plan, or op by op."""

    phase: Literal["forward", "backward"]
    reason: str
    """Completes "op by op, because". Empty for a plan."""
    calls: int | None = None
    """Since the graph was translated. `None` if it never runs in any other way."""


@dataclass(frozen=True, slots=True)
class Graph:
    """A cache entry: the ops it captured and the guards that admit a call to it."""

    id: int
    """Unique within the run."""
    function: str
    location: Location
    """Where it starts: a function's first line, or a resume point."""
    ops: tuple[GraphOp, ...]
    guards: tuple[Guard, ...]
    source: str
    step: int | None = None
    """The number of its first step; `None` if no recording saw it being made."""
    kernels: tuple[Kernel, ...] = ()
    """Its plans and their fused kernels."""
    paths: tuple[Path, ...] = ()
    seconds: float | None = field(default=None, compare=False)
    """How long it took to compile, without the time spent on describing its steps."""


@dataclass(frozen=True, slots=True)
class FailedGuard:
    expression: str
    subject: str
    """What changed, such as `self.temperature` or `x.shape`."""
    expected: str
    actual: str
    location: Location | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """How one cache entry's guards answered a call that missed. The others passed."""

    graph: int
    failed: tuple[tuple[int, FailedGuard], ...]
    """Each with its index in that graph's guard chain."""
    not_reached: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Lookup:
    """Calls that asked the cache and got the same answer."""

    function: str
    location: Location
    outcome: Literal["first", "hit", "miss"]
    graph: int | None
    """The entry that served the call, or that was recorded for it."""
    attempts: tuple[Attempt, ...] = ()
    count: int = 1


@dataclass(frozen=True, slots=True)
class Recompile:
    """A function that was compiled again, because no cache entry's guards admitted a call."""

    function: str
    location: Location
    failed: tuple[FailedGuard, ...]
    """Every guard that failed in the entry that came closest to matching."""
    graph: int | None = None
    """That entry."""
    step: int | None = None
    called_from: Location | None = None
    """The user's innermost line, when the guard is in a library."""
    hint: str = ""
    seconds: float | None = field(default=None, compare=False)
    """How long the new entry took to compile."""
    cause: int | None = None
    """Recompiles with one cause have the same index here: that of the one which shows it best."""
    recurs: bool | None = None
    """True if the cause keeps coming back, False for warm-up, None if it is too early to tell."""


@dataclass(frozen=True, slots=True)
class Stop:
    """A graph break or a fallback: one entry per root cause, however often it was hit."""

    kind: str
    """An identifier, such as `tensor-branch`."""
    location: Location
    reason: str
    hint: str = ""
    layer: str = ""
    """The path of the running layer, such as `Net.blocks[1].gate`."""
    expected: bool = False
    """True for what any training loop has, such as `backward()` or `print`: nothing to fix."""
    count: int = 1
    step: int | None = None
    called_from: Location | None = None
    """The user's innermost line, when `location` is in a library."""


@dataclass(frozen=True, slots=True)
class Raised:
    """An exception that the recorded steps show, on the user's line that raised it."""

    text: str
    location: Location
    caught: Location | None
    """The `except` clause or `with` statement that took it, if the steps show one."""
    step: int
    count: int = 1
    """How often one of this type went the same way. `text` and `step` are those of the first."""


@dataclass(frozen=True, slots=True)
class Translation:
    """Everything that `%%sot` or `record()` saw."""

    producer: ProducerName
    environment: str
    """Like `Python 3.11` or `torch 2.13.0, Python 3.11`."""
    title: str = ""
    codes: tuple[Code, ...] = ()
    steps: tuple[Step, ...] = ()
    steps_dropped: int = 0
    graphs: tuple[Graph, ...] = ()
    """The entries that were built or run and hold at least one op."""
    other_entries: tuple[Graph, ...] = ()
    """Entries that hold no op or served no call, kept because a miss refers to their guards."""
    lookups: tuple[Lookup, ...] = ()
    recompiles: tuple[Recompile, ...] = ()
    breaks: tuple[Stop, ...] = ()
    fallbacks: tuple[Stop, ...] = ()
    exceptions: tuple[Raised, ...] = ()
    cache_hits: int = 0
    notes: tuple[str, ...] = ()
    """Whole sentences for the user: a limit that was reached, a hook that is missing."""
    error: str | None = None
    """The exception that ended the run, like `KeyError('k')`."""
    folded_exceptions: tuple[Raised, ...] = ()
    """Those that a builtin such as `hasattr` caught, or that never left a library."""
