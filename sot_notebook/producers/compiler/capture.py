"""The working record of one frame while a framework translates it."""

import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from sot_notebook.producers.compiler.exceptions import ExceptionTracker
from sot_notebook.producers.compiler.listing import CodeListing
from sot_notebook.support.patches import Patches
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Event, ExceptionEntry, Handler, Local, Value

_LEAVES_LOCALS = (
    *("LOAD_CONST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_METHOD", "LOAD_ATTR", "BUILD_"),
    *("POP_JUMP", "JUMP", "IS_OP", "KW_NAMES", "PUSH_NULL", "POP_TOP", "NOP", "RESUME"),
)
"""How the names start of instructions after which the locals need not be read again."""


class ExecutorReader(Protocol):
    """Looks into a framework's executors, one for each inlined call, and never changes them."""

    def listing(self, executor: Any) -> CodeListing: ...

    def layer(self, executor: Any) -> object | None:
        """The layer whose method the executor is in, if any."""

    def stack(self, executor: Any) -> tuple[Value, ...]: ...

    def locals(self, executor: Any) -> tuple[Local, ...]: ...

    def exceptions(self, executor: Any) -> tuple[ExceptionEntry, ...]: ...

    def blocks(self, executor: Any) -> Sequence[int]:
        """The offsets of the handlers on the block stack."""

    def newest_ops(self, executor: Any) -> Iterable[tuple[object, str]]:
        """The ops of the graph so far with their names, newest first."""


@dataclass(slots=True, eq=False)
class InlinedCall:
    """The translated frame, or a call inlined into it."""

    listing: CodeListing
    layer: object | None
    caller: "DraftStep | None"
    callers: tuple[Location, ...]
    latest: "DraftStep | None" = None


@dataclass(slots=True, eq=False)
class DraftStep:
    """A step that can still gain events."""

    number: int
    call: InlinedCall
    offset: int
    opname: str
    location: Location
    stack: tuple[Value, ...] | None
    locals: tuple[Local, ...] | None
    exceptions: tuple[ExceptionEntry, ...] | None
    handlers: tuple[Handler, ...] | None
    events: list[Event] = field(default_factory=list)
    cleanup: bool = False

    def outwards(self) -> Iterator["DraftStep"]:
        """This step, then each call that it is inlined into."""
        draft: DraftStep | None = self
        while draft is not None:
            yield draft
            draft = draft.call.caller


class Capture:
    """The steps of one translation, and which step made each op and read each outside value.

    It refers to the user's objects, so it must not outlive the translation.
    """

    def __init__(
        self, start: Location, reader: ExecutorReader, patches: Patches, number: Callable[[], int]
    ) -> None:
        self.start = start
        self.steps: list[DraftStep] = []
        self.first_reads: dict[str, DraftStep] = {}
        self.failed_step: DraftStep | None = None
        """The innermost step that the error now propagating came out of."""
        self.last_attempt = 0
        """The index of the step at which the compiler last started the frame from its top."""
        self.exceptions = ExceptionTracker()
        self._clock_start = time.perf_counter()
        """Moved on by the time that is spent in here."""
        self._reader = reader
        self._attempt = patches.attempt
        self._number = number
        self._open: list[DraftStep] = []
        self._calls: list[tuple[weakref.ref[object], InlinedCall]] = []
        self._ops: dict[int, tuple[object, DraftStep]] = {}

    @property
    def current(self) -> DraftStep | None:
        return self._open[-1] if self._open else None

    def seconds(self) -> float:
        """How long the compiler has been at work."""
        return time.perf_counter() - self._clock_start

    def step_of(self, op: object) -> DraftStep | None:
        return self._ops[id(op)][1] if id(op) in self._ops else None

    def begin_step(self, executor: object, offset: int) -> None:
        started = time.perf_counter()
        call, reader = self._call(executor), self._reader
        if call.latest is None and call.caller is None:
            self.last_attempt, self.exceptions = len(self.steps), ExceptionTracker()
        stack = self._attempt("Stack values", reader.stack, executor)
        if call.latest and _leaves_locals(call.latest.opname):
            names = call.latest.locals
        else:
            names = self._attempt("Locals", reader.locals, executor)
        if call.latest:
            self._note_reads(stack or (), call.latest)
        draft = DraftStep(
            self._number(),
            call,
            offset,
            call.listing.instructions[offset].opname,
            call.listing.location(offset),
            stack,
            names,
            self._attempt("Exception stacks", reader.exceptions, executor),
            self._attempt("Handlers", self._handlers, executor, call.listing, offset),
        )
        self.exceptions.begin_step(draft)
        # The line that comes before it in the code may be of a branch that was not taken.
        if call.latest and (draft.cleanup or not call.listing.has_line(offset)):
            is_handler = draft.opname == "PUSH_EXC_INFO"
            draft.location = (
                call.listing.location(offset + 2) if is_handler else call.latest.location
            )
        call.latest, self.failed_step = draft, None
        self.steps.append(draft)
        self._open.append(draft)
        self._clock_start += time.perf_counter() - started

    def end_step(self, executor: object, failed: bool) -> None:
        draft = self._open.pop()
        self.failed_step = (self.failed_step or draft) if failed else None
        if failed:
            self.exceptions.step_failed(draft)
        self._attempt("The lines of ops", self._claim_ops, executor, draft)

    def _call(self, executor: object) -> InlinedCall:
        depth, caller = len(self._open), self.current
        if depth < len(self._calls):
            known, call = self._calls[depth]
            if known() is executor and call.caller is caller:
                return call
        callers = (*caller.call.callers, caller.location) if caller else ()
        layer = self._attempt("Layer paths", self._reader.layer, executor)
        call = InlinedCall(self._reader.listing(executor), layer, caller, callers)
        self._calls[depth:] = [(weakref.ref(executor), call)]
        return call

    def _handlers(self, executor: object, listing: CodeListing, offset: int) -> tuple[Handler, ...]:
        return listing.handlers(offset, self._reader.blocks(executor))

    def _note_reads(self, stack: tuple[Value, ...], pushed_by: DraftStep) -> None:
        # A method lookup pushes two values.
        for value in stack[-2:]:
            if value.origin:
                self.first_reads.setdefault(value.origin, pushed_by)

    def _claim_ops(self, executor: object, draft: DraftStep) -> None:
        for op, name in self._reader.newest_ops(executor):
            if id(op) in self._ops:
                break
            self._ops[id(op)] = op, draft
            draft.events.insert(0, Event("op", name))


def _leaves_locals(opname: str) -> bool:
    return opname == "LOAD_FAST" or opname.startswith(_LEAVES_LOCALS)
