"""Why translation stopped: the causes that frameworks share, and one entry for each root."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sot_notebook.trace.advice.hints import CompilerName, hint_for
from sot_notebook.trace.location import Location
from sot_notebook.trace.translation import Attempt, Stop


class Cause(NamedTuple):
    """Why translation stopped. An `expected` stop, such as `backward()`, needs no fix."""

    kind: str
    reason: str
    hint: str = ""
    expected: bool = False
    edits_line: bool = False
    """Whether the hint asks for an edit at the stop, which is no advice for a library's line."""


TENSOR_VALUE = Cause(
    "tensor-value",
    "Reads tensor data into Python.",
    "Keep it a tensor, or read it outside the compiled function.",
    edits_line=True,
)
PRINT = Cause("print", "Prints, which a graph cannot do.", expected=True)
BACKWARD = Cause("backward", "Runs a backward pass.", expected=True)
OPTIMIZER = Cause("optimizer", "Updates the parameters.", expected=True)


def tensor_branch(framework: str) -> Cause:
    hint = f"{framework}.where would keep one graph."
    return Cause("tensor-branch", "Branches on tensor data.", hint, edits_line=True)


def break_inside(block: Literal["loop", "try", "with"], skipped: str) -> Cause:
    """Describe a break that translation cannot resume after.

    `skipped` names the code that is lost, such as `the rest of Net.forward`.
    """
    where = "loop" if block == "loop" else f"{block} block"
    return Cause(
        f"break-in-{block}",
        f"Translation cannot resume after a break inside a {where}, so {skipped} runs uncompiled.",
        f"Remove the graph break, or move it out of the {where}.",
        edits_line=True,
    )


def uncaught(function: str) -> Cause:
    return Cause(
        "raises",
        f"An exception left {function} while it was translated, so it runs uncompiled, in later "
        "calls too.",
    )


def full_cache(
    function: str, consequence: str, attempts: Sequence[Attempt], compiler: CompilerName
) -> Cause:
    reason = f"{function} has reached the limit on recompiles, so {consequence}."
    failed = [guard for attempt in attempts for _, guard in attempt.failed]
    if not failed:
        return Cause("cache-full", reason)
    subjects = Counter(guard.subject for guard in failed)
    changing = max(failed, key=lambda guard: subjects[guard.subject])
    hint = f"What keeps changing is {changing.subject}. {hint_for(changing, compiler)}"
    return Cause("cache-full", reason, hint.rstrip())


@dataclass(frozen=True, slots=True)
class FoundStop:
    """A break or a fallback, as met in one translation."""

    outcome: Literal["break", "fallback"]
    stop: Stop
    root: Location
    """Where it arose, which may be inside the framework."""
    inlined: bool = False
    """Met inside an inlined call. That call is translated next, and meets it again."""
    in_framework: bool = False
    """No line outside the framework led to it."""

    def renumbered(self, shift: int) -> "FoundStop":
        """A copy for a later run, in which the same steps have numbers higher by `shift`."""
        step = self.stop.step
        return self if step is None else replace(self, stop=replace(self.stop, step=step + shift))


class StopCounter:
    """Counts how often each root cause was hit, without the echoes from its callers."""

    def __init__(self) -> None:
        self._first: dict[Hashable, FoundStop] = {}
        self._latest_of_root: dict[Hashable, Hashable] = {}
        self._direct: Counter[Hashable] = Counter()
        self._inlined: defaultdict[Hashable, Counter[Hashable]] = defaultdict(Counter)

    def add(self, finding: FoundStop, entry: Hashable = None) -> None:
        stop = finding.stop
        root = finding.outcome, stop.kind, finding.root.filename, finding.root.lineno
        key: Hashable = root, stop.location.filename, stop.location.lineno
        if finding.in_framework:
            key = self._latest_of_root.get(root, key)
        self._latest_of_root[root] = key
        self._first.setdefault(key, finding)
        if finding.inlined:
            self._inlined[key][entry] += 1
        else:
            self._direct[key] += 1

    def __iter__(self) -> Iterator[FoundStop]:
        for key, finding in self._first.items():
            count = self._direct[key] or max(self._inlined[key].values())
            yield replace(finding, stop=replace(finding.stop, count=count))
