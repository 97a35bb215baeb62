"""Collects a translator's events into a `Translation`, in bounded memory."""

import bisect
import linecache
import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from types import CodeType

from sot_notebook.trace.exceptions import ExceptionFollower
from sot_notebook.trace.producer import ProducerName
from sot_notebook.trace.recompiles import Recompiles
from sot_notebook.trace.recordings import Recording
from sot_notebook.trace.rewrapping import Rewrapping
from sot_notebook.trace.sampling import StepSampler
from sot_notebook.trace.stacks import locate_line
from sot_notebook.trace.translation import (
    Code,
    Graph,
    Instruction,
    Lookup,
    Step,
    Stop,
    Translation,
)

DEFAULT_MAX_STEPS = 20_000
PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"


class TranslationLog:
    """What one producer reports to during one run."""

    def __init__(
        self,
        producer: ProducerName,
        environment: str = PYTHON,
        max_steps: int = DEFAULT_MAX_STEPS,
    ) -> None:
        self.producer = producer
        self.environment = environment
        self.steps = StepSampler(max_steps)
        self.exceptions = ExceptionFollower()
        self.recompiles = Recompiles()
        self.rewrapping = Rewrapping()
        self.cache_hits = 0
        self._first_step = 0
        self._exception_steps: list[Step] | None = None
        """Those of the recording in progress, if there is one."""
        self._recordings: dict[Recording, Recording] = {}
        """Each that was made or hit, and its form in this run. An earlier run's is copied."""
        self._cached_graphs = self._cached_turns = 0
        self._earlier_codes: dict[Code, int] = {}
        self._codes: list[Code] = []
        # Holding the code object keeps its id from being reused.
        self._code_indexes: dict[int, tuple[int, CodeType]] = {}
        self._graphs: dict[Hashable, Graph] = {}
        self._lookups: dict[Hashable, tuple[Lookup, int]] = {}
        self._breaks: dict[Hashable, Stop] = {}
        self._fallbacks: dict[Hashable, Stop] = {}
        self._notes: dict[str, None] = {}

    def code_index(self, code: CodeType, listing: Callable[[], Iterable[Instruction]]) -> int:
        """The value for `Step.code`. `listing` is called the first time that `code` is seen."""
        if id(code) not in self._code_indexes:
            self._code_indexes[id(code)] = len(self._codes), code
            self._codes.append(_describe(code, tuple(listing())))
        return self._code_indexes[id(code)][0]

    def add_step(self, step: Step, is_final: bool = True) -> None:
        """Add the next step of the run.

        A step is not final if the compiler went on to start its function again.
        """
        if is_final and self.exceptions.add(step) and self._exception_steps is not None:
            self._exception_steps.append(step)
        self._keep(step)

    def begin_recording(self, first: int | None = None) -> None:
        """Start to collect the steps that make one cache entry, until `end_recording`."""
        self._first_step, self._exception_steps = self.steps.count if first is None else first, []

    def end_recording(self, seconds: float, unfinished: Step | None = None) -> Recording:
        recording = Recording(self._first_step, self.steps.count, self._codes, seconds)
        recording.exception_steps, recording.unfinished = self._exception_steps or [], unfinished
        self._recordings[recording], self._exception_steps = recording, None
        return recording

    def replay(self, recording: Recording | None, graphs: int, turns: int = 0) -> Recording | None:
        """Account for a cache hit that ran so many graphs and turns of loops.

        An earlier run's recording joins this run's steps, once. This returns it as numbered here.
        """
        if recording is not None and recording not in self._recordings:
            self._recordings[recording] = self._adopt(recording)
        else:
            self._cached_graphs += graphs
            self._cached_turns += turns
        if recording is None:
            return None
        recording = self._recordings[recording]
        for step in recording.exception_steps:
            self.exceptions.add(step)
        return recording

    def _adopt(self, earlier: Recording) -> Recording:
        recording = earlier.moved(self.steps.count, self._codes, self._earlier_code_index)
        for step in recording.steps:
            self._keep(step)
        self.steps.count = recording.end
        return recording

    def _earlier_code_index(self, code: Code) -> int:
        if code not in self._earlier_codes:
            self._earlier_codes[code] = len(self._codes)
            self._codes.append(code)
        return self._earlier_codes[code]

    def _keep(self, step: Step) -> None:
        if self._cached_graphs or self._cached_turns:
            step = replace(step, cached_graphs=self._cached_graphs, cached_turns=self._cached_turns)
            self._cached_graphs = self._cached_turns = 0
        self.steps.add(step)

    def graph_id(self, key: Hashable, describe: Callable[[int], Graph]) -> int:
        """The id of the cache entry known by `key`. `describe` is given the id, once."""
        if key not in self._graphs:
            self._graphs[key] = describe(len(self._graphs))
        return self._graphs[key].id

    def update_graph(self, key: Hashable, change: Callable[[Graph], Graph]) -> None:
        self._graphs[key] = change(self._graphs[key])

    def add_lookup(self, lookup: Lookup) -> None:
        """Count a lookup. Of those with the same answer, the first keeps its details."""
        if lookup.outcome == "hit":
            self.cache_hits += lookup.count
        self.rewrapping.looked_up(lookup)
        key = lookup.location, lookup.outcome, lookup.graph
        first, count = self._lookups.get(key, (lookup, 0))
        self._lookups[key] = first, count + lookup.count

    def add_break(self, stop: Stop) -> None:
        _merge(self._breaks, stop)

    def add_fallback(self, stop: Stop) -> None:
        _merge(self._fallbacks, stop)

    def note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def finish(self, title: str = "", error: str | None = None) -> Translation:
        steps = self.steps.kept()
        numbers = [step.number for step in steps]
        for recording in self._recordings.values():
            start, end = (bisect.bisect_left(numbers, n) for n in (recording.first, recording.end))
            recording.steps = steps[start:end]
        exceptions, folded_exceptions = self.exceptions.finish()
        dropped = self.steps.count - len(steps)
        if dropped:
            self.note(
                f"{dropped:,} of {self.steps.count:,} steps were dropped at the limit of "
                f"{self.steps.limit:,}. The first, last, new and failing ones are kept; "
                "max_steps raises the limit."
            )
        lookups = [replace(lookup, count=count) for lookup, count in self._lookups.values()]
        missed = {attempt.graph for lookup in lookups for attempt in lookup.attempts}
        graphs = self._graphs.values()
        served = {lookup.graph for lookup in lookups}
        # A producer that cannot see lookups reports none, and all its graphs count as used.
        used = {g.id for g in graphs if g.ops and (g.id in served or g.id not in missed)}
        shown = used | missed
        return Translation(
            producer=self.producer,
            environment=self.environment,
            title=title,
            codes=tuple(self._codes),
            steps=steps,
            steps_dropped=dropped,
            graphs=tuple(graph for graph in graphs if graph.id in used),
            other_entries=tuple(
                graph for graph in graphs if graph.id in missed and graph.id not in used
            ),
            lookups=tuple(lookup for lookup in lookups if lookup.attempts or lookup.graph in shown),
            recompiles=self.recompiles.finish(),
            breaks=tuple(self._breaks.values()),
            fallbacks=(*self.rewrapping.fallbacks(), *self._fallbacks.values()),
            exceptions=exceptions,
            cache_hits=self.cache_hits,
            notes=(*self.rewrapping.notes(), *self._notes),
            error=error,
            folded_exceptions=folded_exceptions,
        )


def _merge(stops: dict[Hashable, Stop], stop: Stop) -> None:
    key = stop.kind, stop.location.filename, stop.location.lineno, stop.reason
    first = stops.get(key)
    stops[key] = stop if first is None else replace(first, count=first.count + stop.count)


def _describe(code: CodeType, instructions: tuple[Instruction, ...]) -> Code:
    linenos = [instruction.lineno for instruction in instructions if instruction.lineno]
    if code.co_name != "<module>" or not linenos:
        linenos.append(code.co_firstlineno)
    first, last = min(linenos), max(linenos)
    lines = linecache.getlines(code.co_filename)[first - 1 : last]
    location = locate_line(code.co_filename, first, code.co_name)
    return Code(location.function, location, tuple(line.rstrip() for line in lines), instructions)
