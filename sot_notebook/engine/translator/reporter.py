"""Tells the logs that are attached to this thread what the translator does."""

import contextlib
import re
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from types import CodeType
from typing import Literal

from sot_notebook.engine.core.state import state
from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.nn.paths import layer_path
from sot_notebook.engine.translator.entry import Entry, Miss
from sot_notebook.engine.translator.reasons import Reason
from sot_notebook.engine.translator.stepper import Stepper
from sot_notebook.engine.translator.variables import Place
from sot_notebook.support.frames import is_library
from sot_notebook.trace.advice.branches import fits_where
from sot_notebook.trace.advice.hints import hint_for
from sot_notebook.trace.location import Location
from sot_notebook.trace.log import TranslationLog
from sot_notebook.trace.recordings import Recording
from sot_notebook.trace.stacks import users_running_line
from sot_notebook.trace.translation import (
    Attempt,
    Event,
    FailedGuard,
    Graph,
    GraphOp,
    Guard,
    Kernel,
    Lookup,
    Path,
    Recompile,
    Stop,
)

_ALWAYS_NEWS = Reason.TENSOR_BRANCH, Reason.OP_RAISED, Reason.REQUESTED

_earlier_recordings: weakref.WeakKeyDictionary[Entry, Recording] = weakref.WeakKeyDictionary()


class Reporter:
    """Puts what the driver does into the words of one run's log."""

    def __init__(self, log: TranslationLog, strict: bool) -> None:
        self.log = log
        self.strict = strict
        self.stepper = Stepper(log)
        self._hits: dict[Entry, Lookup] = {}
        self._recordings: dict[Entry, Recording | None] = {}
        self._started = 0.0
        self._listed: set[Entry] = set()
        self._stops: dict[tuple[Reason, str, Location], Stop] = {}

    def hit(self, entry: Entry, is_start: bool, vm: Machine) -> None:
        """Report a cache hit.

        `entry` has just run on `vm`. `is_start` says that a function starts with it.
        """
        if entry not in self._recordings:
            self._recordings[entry] = _earlier_recordings.get(entry)
        ending = entry.ending
        recording = self.log.replay(self._recordings[entry], int(bool(entry.ops)), ending.turns)
        self.stepper.resume(recording.unfinished if recording else None)
        if not ending.real:
            self.stepper.finish(vm.outcome if vm.failed else None)
        if _is_shown(entry, is_start):
            if entry not in self._hits:
                where, graph = self._locate(entry.start), self._graph(entry, recording)
                self._hits[entry] = Lookup(where.function, where, "hit", graph)
            self.log.add_lookup(self._hits[entry])

    def begin_recording(self) -> None:
        self.stepper.finish()
        self.log.begin_recording()
        self._started = self._clock()

    def recorded(self, entry: Entry, is_start: bool, misses: Sequence[tuple[Entry, Miss]]) -> None:
        """Report a new cache entry, which the steps since `begin_recording` made."""
        seconds = self._clock() - self._started
        recording = self.log.end_recording(seconds, self.stepper.unfinished())
        self._recordings[entry] = recording
        if not _is_shown(entry, is_start) and not any(each.ops for each, _ in misses):
            return
        graph, where = self._graph(entry, recording), self._locate(entry.start)
        misses = [each for each in misses if each[1].failures]
        attempts = tuple(self._attempt(*each) for each in misses)
        outcome: Literal["miss", "first"] = "miss" if attempts else "first"
        self.log.add_lookup(Lookup(where.function, where, outcome, graph, attempts))
        if attempts:
            nearest = min(reversed(misses), key=lambda each: _distance(*each))
            closest = attempts[misses.index(nearest)]
            failed = tuple(guard for _, guard in closest.failed)
            read_at = next((guard.location for guard in failed if guard.location), where)
            recompile = Recompile(where.function, where, failed, closest.graph, recording.first)
            recompile = replace(recompile, called_from=_caller_of(read_at), seconds=seconds)
            new = [Guard(check.text, None) for check in entry.checks]
            self.log.recompiles.add(recompile, new, entry.start[:1] and entry.start[0][0], "engine")

    def stop(self, reason: Reason, subject: str, place: Place) -> Stop:
        key = reason, subject, self._locate(place)
        if key not in self._stops:
            self._stops[key] = _make_stop(*key, self._hint(*key))
        stop, fallback = self._stops[key], reason.value.fallback
        step = self.stepper.note(Event("fallback" if fallback else "break", stop.reason))
        stop = stop if step is None else replace(stop, step=step)
        (self.log.add_fallback if fallback else self.log.add_break)(stop)
        return stop

    def _hint(self, reason: Reason, subject: str, location: Location) -> str:
        hint = reason.value.hint
        if reason is Reason.TENSOR_BRANCH:
            step = self.stepper.unfinished()
            return hint if fits_where(location, step.locals if step else None) else ""
        if reason is Reason.CACHE_LIMIT:
            changing = self.log.recompiles.latest_failure(subject.removesuffix(" keeps changing"))
            return f"{hint_for(changing, 'engine')} {hint}".lstrip() if changing else hint
        return hint

    def _clock(self) -> float:
        return time.perf_counter() - self.stepper.seconds

    def _locate(self, place: Place) -> Location:
        """The innermost line that the user wrote."""
        own = (each for each in reversed(place) if not is_library(each[0].code.co_filename))
        if found := next(own, place[-1] if place else None):
            return self.stepper.locate(*found)
        return Location("<unknown>", 0, "")

    def _graph(self, entry: Entry, recording: Recording | None = None) -> int:
        def describe(number: int) -> Graph:
            where = self._locate(entry.start)
            ops = tuple(
                GraphOp(op.name, op.inputs, (op.output,), op.summary, self._locate(op.place))
                for op in entry.ops
            )
            guards = tuple(
                Guard(check.text, self._locate(check.place) if check.place else None)
                for check in entry.checks
            )
            graph = Graph(number, where.function, where, ops, guards, entry.source)
            if recording is None:
                return graph
            return replace(graph, step=recording.first, seconds=recording.seconds)

        number = self.log.graph_id(entry, describe)
        self._listed.add(entry)  # Only now, in case an interrupt came first.
        return number

    def finish(self) -> None:
        self.stepper.finish()
        _earlier_recordings.update({entry: it for entry, it in self._recordings.items() if it})
        for entry in self._listed:
            # Copies, since another thread may be adding to them.
            kernels = tuple(Kernel(*source) for source in entry.journal.sources.copy())
            calls = entry.journal.calls.copy().items()
            paths = tuple(Path(phase, reason, count) for (phase, reason), count in calls)
            if entry.unplanned and entry.ops:
                paths = (Path("forward", entry.unplanned),)
            self.log.update_graph(entry, partial(replace, kernels=kernels, paths=paths))

    def _attempt(self, entry: Entry, miss: Miss) -> Attempt:
        failed = []
        for index, expected, actual, _ in miss.failures:
            check = entry.checks[index]
            where = self._locate(check.place) if check.place else None
            failed.append((index, FailedGuard(check.text, check.subject, expected, actual, where)))
        return Attempt(self._graph(entry), tuple(failed), tuple(miss.not_reached))


def _is_shown(entry: Entry, is_start: bool) -> bool:
    """Whether an entry counts as a graph in the trace.

    Segments without ops are the plumbing between graphs, unless a function starts there.
    """
    return bool(entry.ops) or (is_start and not entry.is_cell)


def _distance(entry: Entry, miss: Miss) -> tuple[bool, int]:
    """How far a call was from an entry. Behind a wrong type, any number of guards may be hidden."""
    kinds = [entry.checks[each.guard].kind for each in miss.failures]
    return "type" in kinds, len(kinds)


def _caller_of(location: Location) -> Location | None:
    return users_running_line() if location.library else None


def _make_stop(reason: Reason, subject: str, location: Location, hint: str) -> Stop:
    explanation = reason.value
    # A cell's own statements are the script around the model: no function is cut in two.
    scripting = location.function in ("<cell>", "<module>") and not explanation.fallback
    return Stop(
        kind=reason.kind,
        location=location,
        reason=re.sub(r"\ba (?=[aeioAEIO])", "an ", explanation.text.format(subject)),
        hint=hint,
        called_from=_caller_of(location),
        layer=layer_path(state.layers),
        expected=explanation.expected or (scripting and reason not in _ALWAYS_NEWS),
    )


class _Attached(threading.local):
    reporters: tuple[Reporter, ...] = ()


attached = _Attached()


def report_wrapped(code: CodeType) -> None:
    """Report that the user has given a function with this code to `to_static`."""
    if attached.reporters and (line := users_running_line()):
        for reporter in attached.reporters:
            reporter.log.rewrapping.wrapped(code, line, "to_static")


@contextlib.contextmanager
def observing(log: TranslationLog, strict: bool = False) -> Iterator[None]:
    """Report this thread's translations to `log`. If `strict`, a break to act on is an error."""
    reporter = Reporter(log, strict)
    attached.reporters += (reporter,)
    try:
        yield
    finally:
        attached.reporters = tuple(each for each in attached.reporters if each is not reporter)
        reporter.finish()
