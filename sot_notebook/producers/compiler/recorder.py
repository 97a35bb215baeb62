"""Turns what a framework's hooks saw into a `TranslationLog`."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, Literal, Protocol

from sot_notebook.producers.compiler.capture import Capture, DraftStep, ExecutorReader
from sot_notebook.producers.compiler.guards import Answers, Condition, GuardChain, nearest
from sot_notebook.producers.compiler.late_hooks import CompiledLayer
from sot_notebook.producers.compiler.stops import Cause, FoundStop, StopCounter
from sot_notebook.support.frames import calling_frame, is_library, is_own, running_frames
from sot_notebook.support.patches import Function, Patches
from sot_notebook.support.resumed_code import function_name
from sot_notebook.trace.advice.branches import fits_where
from sot_notebook.trace.advice.hints import CompilerName
from sot_notebook.trace.location import Location
from sot_notebook.trace.log import TranslationLog
from sot_notebook.trace.recordings import Recording
from sot_notebook.trace.stacks import is_users, users_running_line
from sot_notebook.trace.strict import StrictError
from sot_notebook.trace.translation import (
    Attempt,
    Event,
    Graph,
    GraphOp,
    Lookup,
    Recompile,
    Step,
    Stop,
)

FRESH = "%%sot --fresh, or record(fresh=True), translates again."


@dataclass(frozen=True, slots=True)
class Compiler:
    """What the recorder needs to know about one framework's compiler."""

    name: str
    """What the user calls, such as `torch.compile`."""
    producer: CompilerName
    folder: str
    checkpoint: str
    """A function that runs before a frame with a new break does. `strict` raises from there."""
    entry: str
    """The name of the function in `folder` through which each compiled call goes."""
    layer_path: Callable[[Sequence[object]], str]
    """Given the layers of the inlined calls, outermost first."""
    helpers: tuple[str, ...] = ()
    """Files outside `folder` that only serve the framework."""

    def is_model(self, filename: str) -> bool:
        """Whether the file is the user's, or from a package of models such as `transformers`."""
        if filename.startswith((self.folder, *self.helpers)) or is_own(filename):
            return False
        return not is_library(filename) or f"-packages{os.sep}" in filename


@dataclass(slots=True, eq=False)
class CacheEntry:
    """What is known of one entry of the framework's cache. It outlives the run that made it."""

    function: str
    start: Location
    chain: GuardChain = field(default_factory=lambda: GuardChain(()))
    ops: tuple[GraphOp, ...] = ()
    source: str = ""
    findings: list[FoundStop] = field(default_factory=list)
    warnings: dict[Location, str] = field(default_factory=dict)
    """By the `except` clause that each is about."""
    callees: list[CodeType] = field(default_factory=list)
    """The functions that it calls for real, because they hold its break."""
    layers: list[CompiledLayer] = field(default_factory=list)
    recording: Recording | None = None
    seconds: float | None = None
    recorded: bool = True
    """False if it was made while nothing was recording, so only its guards are known."""
    compiled: bool = True
    """False if all it caches is the decision to run the function as it is."""


class CompileRecorder:
    """Writes one run's translations to the log. A framework's hooks call it."""

    def __init__(
        self, log: TranslationLog, patches: Patches, compiler: Compiler, strict: bool
    ) -> None:
        self.log = log
        self.patches = patches
        self.idle_wrapper: Location | None = None
        """The line that gave something to the compiler, if its result is known to be unused."""
        self._compiler = compiler
        self._strict = strict
        self._stops = StopCounter()
        self._violation: Stop | None = None
        self._unrecorded_hits = 0
        self._used_graph = False

    @contextmanager
    def translating(self, entry: CacheEntry, reader: ExecutorReader) -> Iterator[Capture]:
        """Capture the steps that make `entry`. They are logged last, with all their events."""
        capture = Capture(entry.start, reader, self.patches, self.log.steps.take_number)
        try:
            yield capture
        finally:
            self.log.begin_recording(capture.steps[0].number if capture.steps else None)
            for index, draft in enumerate(capture.steps):
                self.log.add_step(self._step(draft), is_final=index >= capture.last_attempt)
            entry.recording = self.log.end_recording(entry.seconds or 0.0)
            for text, origin, call in capture.exceptions.caught_in_builtins:
                self.log.exceptions.fold(text, self._step(origin), self._step(call))
            # Steps and calls refer to each other; the layers must not wait for the collector.
            for draft in capture.steps:
                draft.call.latest = None

    def line_of(self, draft: DraftStep) -> Location:
        """The innermost line that is the model's own, not the framework's."""
        lines = (step.location for step in draft.outwards())
        return next((it for it in lines if self._compiler.is_model(it.filename)), draft.location)

    def finding(
        self, outcome: Literal["break", "fallback"], cause: Cause, place: DraftStep | Location
    ) -> FoundStop:
        """Describe a stop at a step, or at a line when there is no step."""
        drafts = list(place.outwards()) if isinstance(place, DraftStep) else []
        root = place.location if isinstance(place, DraftStep) else place
        location = self.line_of(drafts[0]) if drafts else root
        layers = [draft.call.layer for draft in drafts[::-1] if draft.call.layer is not None]
        path = self.patches.attempt("Layer paths", self._compiler.layer_path, layers) or ""
        step = drafts[0] if drafts else None
        hint = cause.hint if _fits(cause, location, step) else ""
        stop = Stop(cause.kind, location, cause.reason, hint, path, cause.expected)
        stop = replace(stop, called_from=_caller_of(location, step))
        if drafts:
            drafts[0].events.append(Event(outcome, cause.reason))
            stop = replace(stop, step=drafts[0].number)
        return FoundStop(
            outcome, stop, root, len(drafts) > 1, not self._compiler.is_model(location.filename)
        )

    def fall_back(self, cause: Cause, place: Location, caller: Location | None = None) -> None:
        """Report a fallback that belongs to no translation."""
        found = self.finding("fallback", cause, place)
        if caller and not is_users(place):
            found = replace(found, stop=replace(found.stop, called_from=caller))
        self.report(found)

    def report(self, finding: FoundStop, entry: CacheEntry | None = None) -> None:
        self._stops.add(finding, entry)
        if self._strict and not finding.stop.expected:
            self._violation = self._violation or finding.stop

    def op_line(self, entry: CacheEntry, draft: DraftStep | None) -> Location | None:
        """The line of an op that is going into `entry`, with a warning if a handler covers it."""
        if draft is None:
            return None
        for step in draft.outwards():
            clause = step.call.listing.except_clause(step.handlers or ())
            if clause and not clause.library:
                entry.warnings.setdefault(
                    clause,
                    f"{step.location} was compiled under the except clause on line "
                    f"{clause.lineno}. If an op there fails when the graph runs, the error "
                    "bypasses that handler.",
                )
        return self.line_of(draft)

    def chain(self, conditions: Iterable[Condition], capture: Capture | None = None) -> GuardChain:
        """Place each guard at the step that first read its subject, and order them so."""
        reads = capture.first_reads if capture else {}
        placed = [(condition, nearest(condition.subject, reads)) for condition in conditions]
        placed.sort(key=lambda pair: pair[1].number if pair[1] else -1)
        for condition, draft in placed:
            if draft and not condition.internal:
                draft.events.append(Event("guard", condition.text))
        return GuardChain((it, self.line_of(draft) if draft else None) for it, draft in placed)

    def attempt(self, entry: CacheEntry, answers: Answers) -> Attempt:
        return entry.chain.attempt(self._graph_id(entry), answers)

    def translated(
        self,
        entry: CacheEntry,
        attempts: Sequence[Attempt],
        capture: Capture | None = None,
        compiler: CompilerName | None = None,
    ) -> None:
        """Report a new cache entry, and a recompile if older entries missed.

        `attempts` are the answers of the older entries, the most recent first.
        """
        step = capture.steps[0].number if capture and capture.steps else None
        graph = self._graph_id(entry, step)
        outcome: Literal["miss", "first"] = "miss" if attempts else "first"
        self.log.add_lookup(Lookup(entry.function, entry.start, outcome, graph, tuple(attempts)))
        if attempts:
            best = closest(attempts)
            failed = tuple(guard for _, guard in best.failed)
            placed = next((guard for guard in failed if guard.location), None)
            read = nearest(placed.subject, capture.first_reads) if placed and capture else None
            caller = _caller_of(
                placed.location if placed and placed.location else entry.start, read
            )
            recompile = Recompile(entry.function, entry.start, failed, best.graph, step, caller)
            self.log.recompiles.add(
                replace(recompile, seconds=entry.seconds),
                entry.chain.guards,
                self._compiled_call(),
                compiler or self._compiler.producer,
            )
        self._use(entry)

    def hit(self, entry: CacheEntry) -> None:
        self._unrecorded_hits += not entry.recorded
        first = self.recall(entry)
        if entry.compiled:
            graph = self._graph_id(entry, first)
            self.log.add_lookup(Lookup(entry.function, entry.start, "hit", graph))

    def recall(self, entry: CacheEntry) -> int | None:
        """Report what was seen when `entry` was made, and return its first step's number here."""
        here = self.log.replay(entry.recording, graphs=int(bool(entry.ops)))
        self._use(entry, here.first - entry.recording.first if here and entry.recording else 0)
        return here.first if here and here.end > here.first else None

    def enforcing(self, original: Function) -> Function:
        """Make a framework's function raise when `strict` has been violated."""

        def enforced(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            self.enforce()
            return result

        return enforced

    def enforce(self) -> None:
        if self._violation:
            raise StrictError(self._violation)

    def close(self, completed: bool) -> None:
        findings = sorted(self._stops, key=lambda finding: finding.stop.location.library)
        for finding in findings:
            add = self.log.add_break if finding.outcome == "break" else self.log.add_fallback
            add(finding.stop)
        if summary := self._summary(explained=bool(findings) or not completed):
            self.log.note(summary)

    def _summary(self, explained: bool) -> str | None:
        compiler = self._compiler.name
        if self._unrecorded_hits:
            return (
                f"The cache was warm: {compiler} reused work from before any recording, whose "
                f"steps, ops, breaks and fallbacks were not observed. {FRESH}"
            )
        if self._used_graph or explained or self.log.cache_hits:
            return None
        if self.idle_wrapper:
            return (
                f"Nothing was compiled. What {compiler} returned at {self.idle_wrapper} was not "
                "called in this run."
            )
        return (
            f"Nothing was compiled. Call a function or model that {compiler} returned. If you did, "
            f"it has no tensor ops, compiling is off, or an earlier call gave up on it: {FRESH}"
        )

    def _compiled_call(self) -> Hashable:
        """The place that made the outermost compiled call now running."""
        compiler, site = self._compiler, None
        for frame in running_frames():
            code, caller = frame.f_code, frame.f_back
            if code.co_name == compiler.entry and code.co_filename.startswith(compiler.folder):
                outside = calling_frame(caller, skip=compiler.folder)
                site = id(outside.f_code), outside.f_lasti
        return site

    def _use(self, entry: CacheEntry, shift: int = 0) -> None:
        self._used_graph = self._used_graph or bool(entry.ops)
        for finding in entry.findings:
            self.report(finding.renumbered(shift), entry)
        for warning in entry.warnings.values():
            self.log.note(warning)

    def _graph_id(self, entry: CacheEntry, step: int | None = None) -> int:
        return self.log.graph_id(
            entry,
            lambda number: Graph(
                number,
                entry.function,
                entry.start,
                entry.ops,
                entry.chain.guards,
                entry.source,
                step,
                seconds=entry.seconds,
            ),
        )

    def _step(self, draft: DraftStep) -> Step:
        listing = draft.call.listing
        return Step(
            draft.number,
            draft.opname,
            draft.offset,
            self.log.code_index(listing.code, listing.instructions.values),
            draft.location,
            draft.call.callers,
            draft.stack,
            draft.locals,
            draft.exceptions,
            draft.handlers,
            tuple(draft.events),
            draft.cleanup,
        )


class CompilerHooks(Protocol):
    """The patches on one framework's compiler, which report to a `CompileRecorder`."""

    def attach(self) -> None: ...

    def finish(self) -> None:
        """Report what could only be known at the end."""


@contextmanager
def recording(
    log: TranslationLog,
    compiler: Compiler,
    make_hooks: Callable[[CompileRecorder], CompilerHooks],
    strict: bool,
) -> Iterator[None]:
    with Patches(log.note) as patches:
        recorder = CompileRecorder(log, patches, compiler, strict)
        hooks = make_hooks(recorder)
        patches.attempt("Translations", hooks.attach)
        if strict:
            patches.replace(compiler.checkpoint, "Early strict errors", recorder.enforcing)
        completed = False
        try:
            yield
            completed = True
        finally:
            patches.attempt("Skipped functions", hooks.finish)
            patches.attempt("Breaks and fallbacks", recorder.close, completed)
        # In case the program caught it, or the stop was in the cache.
        recorder.enforce()


def closest(attempts: Sequence[Attempt]) -> Attempt:
    return min(attempts, key=lambda attempt: len(attempt.failed) + len(attempt.not_reached))


def _caller_of(location: Location, step: DraftStep | None) -> Location | None:
    """The user's innermost line that led to `location`, unless that is the user's itself."""
    if is_users(location):
        return None
    inlined = (each.location for each in step.outwards()) if step else ()
    line = next(filter(is_users, inlined), None) or users_running_line()
    return line and replace(line, function=function_name(line.function))


def _fits(cause: Cause, location: Location, step: DraftStep | None) -> bool:
    if cause.edits_line and not is_users(location):
        return False
    return cause.kind != "tensor-branch" or fits_where(location, step.locals if step else None)
