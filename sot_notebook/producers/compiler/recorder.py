"""Turns what a framework's hooks saw into a `TranslationLog`."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, Literal, Protocol

from sot_notebook.producers.compiler.capture import Capture, DraftStep, ExecutorReader
from sot_notebook.producers.compiler.guards import Answers, Condition, GuardChain, nearest
from sot_notebook.producers.compiler.stops import Cause, FoundStop, StopCounter
from sot_notebook.support.frames import is_library, is_own
from sot_notebook.support.patches import Function, Patches
from sot_notebook.trace.location import Location
from sot_notebook.trace.log import TranslationLog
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
    folder: str
    checkpoint: str
    """A function that runs before a frame with a new break does. `strict` raises from there."""
    layer_path: Callable[[Sequence[object]], str]
    """Given the layers of the inlined calls, outermost first."""

    def is_model(self, filename: str) -> bool:
        """Whether the file is the user's, or from a package of models such as `transformers`."""
        if filename.startswith(self.folder) or is_own(filename):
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
        self._compiler = compiler
        self._strict = strict
        self._numbers = itertools.count(log.steps.count)
        self._stops = StopCounter()
        self._violation: Stop | None = None
        self._translations = self._unrecorded_hits = 0
        self._used_graph = self._used_cache = False

    @contextmanager
    def translating(self, start: Location, reader: ExecutorReader) -> Iterator[Capture]:
        capture = Capture(start, reader, self.patches, self._numbers.__next__)
        self._translations += 1
        try:
            yield capture
        finally:
            for draft in capture.steps:
                self.log.add_step(self._step(draft))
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
        stop = Stop(cause.kind, location, cause.reason, cause.hint, path, cause.expected)
        if drafts:
            drafts[0].events.append(Event(outcome, cause.reason))
            stop = replace(stop, step=drafts[0].number)
        return FoundStop(
            outcome, stop, root, len(drafts) > 1, not self._compiler.is_model(location.filename)
        )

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

    def translated(self, entry: CacheEntry, capture: Capture, attempts: Sequence[Attempt]) -> None:
        """`attempts` are the answers of the older entries, the most recent first."""
        step = capture.steps[0].number if capture.steps else None
        graph = self._graph_id(entry, step)
        outcome: Literal["miss", "first"] = "miss" if attempts else "first"
        self.log.add_lookup(Lookup(entry.function, entry.start, outcome, graph, tuple(attempts)))
        if attempts:
            best = closest(attempts)
            failed = tuple(guard for _, guard in best.failed)
            self.log.add_recompile(Recompile(entry.function, entry.start, failed, best.graph, step))
        self._use(entry)
        entry.findings = [finding.without_step() for finding in entry.findings]

    def hit(self, entry: CacheEntry) -> None:
        self._used_cache = True
        self._unrecorded_hits += not entry.recorded
        if entry.compiled:
            self.log.add_lookup(Lookup(entry.function, entry.start, "hit", self._graph_id(entry)))
        self._use(entry)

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
        if self._used_cache and not self._translations:
            return f"The cache was warm, so there are no steps. {FRESH}"
        if self._used_graph or explained or self.log.cache_hits:
            return None
        return (
            f"Nothing was compiled. Call a function or model wrapped by {compiler}. If you did, "
            f"it has no tensor ops, compiling is off, or an earlier call gave up on it: {FRESH}"
        )

    def _use(self, entry: CacheEntry) -> None:
        self._used_graph = self._used_graph or bool(entry.ops)
        for finding in entry.findings:
            self.report(finding, entry)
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


def changing(attempts: Sequence[Attempt]) -> str:
    """What the most entries disagree with."""
    subjects = [guard.subject for attempt in attempts for _, guard in attempt.failed]
    return max(subjects, key=subjects.count, default="")
