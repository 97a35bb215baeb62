"""Collects a translator's events into a `Translation`, in bounded memory."""

import linecache
import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from types import CodeType
from typing import Literal

from sot_notebook.trace.exceptions import follow
from sot_notebook.trace.sampling import StepSampler
from sot_notebook.trace.stacks import locate_line
from sot_notebook.trace.translation import (
    Code,
    Graph,
    Instruction,
    Lookup,
    Recompile,
    Stop,
    Translation,
)

DEFAULT_MAX_STEPS = 20_000
PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"


class TranslationLog:
    """What one producer reports to during one run."""

    def __init__(
        self,
        producer: Literal["engine", "paddle", "torch"],
        environment: str = PYTHON,
        max_steps: int = DEFAULT_MAX_STEPS,
    ) -> None:
        self.producer = producer
        self.environment = environment
        self.steps = StepSampler(max_steps)
        self.cache_hits = 0
        self._codes: list[Code] = []
        # Holding the code object keeps its id from being reused.
        self._code_indexes: dict[int, tuple[int, CodeType]] = {}
        self._graphs: dict[Hashable, Graph] = {}
        self._lookups: dict[Hashable, tuple[Lookup, int]] = {}
        self._recompiles: list[Recompile] = []
        self._breaks: dict[Hashable, Stop] = {}
        self._fallbacks: dict[Hashable, Stop] = {}
        self._notes: dict[str, None] = {}

    def code_index(self, code: CodeType, listing: Callable[[], Iterable[Instruction]]) -> int:
        """The value for `Step.code`. `listing` is called the first time that `code` is seen."""
        if id(code) not in self._code_indexes:
            self._code_indexes[id(code)] = len(self._codes), code
            self._codes.append(_describe(code, tuple(listing())))
        return self._code_indexes[id(code)][0]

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
        key = lookup.location, lookup.outcome, lookup.graph
        first, count = self._lookups.get(key, (lookup, 0))
        self._lookups[key] = first, count + lookup.count

    def add_recompile(self, recompile: Recompile) -> None:
        self._recompiles.append(recompile)

    def add_break(self, stop: Stop) -> None:
        _merge(self._breaks, stop)

    def add_fallback(self, stop: Stop) -> None:
        _merge(self._fallbacks, stop)

    def note(self, sentence: str) -> None:
        self._notes[sentence] = None

    def finish(self, title: str = "", error: str | None = None) -> Translation:
        steps = self.steps.kept()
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
            recompiles=tuple(self._recompiles),
            breaks=tuple(self._breaks.values()),
            fallbacks=tuple(self._fallbacks.values()),
            exceptions=follow(steps),
            cache_hits=self.cache_hits,
            notes=tuple(self._notes),
            error=error,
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
