"""Finds the op in each run that made the forward results differ, and says why it did."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from sot_notebook.comparison import precisions, rounding, wording
from sot_notebook.comparison.distances import (
    distance,
    is_in_same_order,
    is_transposed,
    relative_distance,
)
from sot_notebook.comparison.runs import SOURCES, Run
from sot_notebook.comparison.sweeps import Forward, JudgedPair
from sot_notebook.diagnosis.ops import COMPILED_REGION
from sot_notebook.support.graphs import breadth_first
from sot_notebook.trace.comparison import Cause, Difference
from sot_notebook.trace.fingerprint import Entry
from sot_notebook.trace.location import Location

_RANDOM = re.compile(
    r"rand|dropout|drop_path|bernoulli|multinomial|gumbel|poisson|uniform|gaussian|^normal$|^exponential$"
)
_MOST_COMPARED = 200
"""How many unpaired ops of each run are searched for equal values."""


def blame(sweep: Forward, judged: JudgedPair, step: int) -> Difference:
    """Describe a difference between two forward results, at the op that made it."""
    second = sweep.second
    while earlier := [it for it in second.sources(judged.b) if _is_upstream(sweep, it, step)]:
        judged = sweep.judged[earlier[0]]
    if second.entries[judged.b].kind in SOURCES or not second.sources(judged.b):
        return _at_source(sweep, judged, step)
    theirs, own = _suspects(sweep, judged)
    if found := _at_region(sweep, judged, step, theirs, own):
        return found
    if own:
        return _among_unpaired(sweep, judged, step, theirs, own)
    return _left_out(sweep, judged, step, theirs) if theirs else _at_pair(sweep, judged, step)


def _is_upstream(sweep: Forward, index: int, step: int) -> bool:
    """Whether an input from an earlier step already differed.

    A dataset may differ in rows that only a later step reads.
    """
    return sweep.differs(index) and sweep.second.entries[index].step < step


def _at_source(sweep: Forward, judged: JudgedPair, step: int) -> Difference:
    """Describe a difference in data, weights or random draws, where they enter the run."""
    first, second = sweep.first.entries[judged.a], sweep.second.entries[judged.b]
    figures = sweep.first.figures[judged.a], sweep.second.figures[judged.b]
    cause, why = _entering(second)
    clause = f"{wording.noun(second)} {wording.differs(*figures)}"
    where = wording.differing_rows(*figures)
    return wording.difference(
        "forward", step, clause, cause, why, where, first=first, second=second
    )


def _entering(entry: Entry) -> tuple[Cause, str]:
    if _RANDOM.search(entry.op):
        return "random", "It is a random draw: the seeds differ, or the draws before it do."
    if entry.kind == "parameter":
        return "weights", "The weights differ already when they are first used."
    if entry.kind == "input":
        return "data", "No op of the run made it: it is data, a buffer or a frozen weight."
    return "data", "The data differs where it enters the run."


def _at_pair(sweep: Forward, judged: JudgedPair, step: int, *more: str) -> Difference:
    """Describe a difference that the paired op itself made."""
    first, second = sweep.first.entries[judged.a], sweep.second.entries[judged.b]
    figures = sweep.first.figures[judged.a], sweep.second.figures[judged.b]
    inputs = "its input" if len(second.inputs) == 1 else "its inputs"
    given = f"{inputs} by {wording.share(judged.inherited)}"
    given = (
        given
        if judged.inherited
        else f"{inputs} {'is' if len(second.inputs) == 1 else 'are'} identical"
    )
    clause = f"{wording.noun(second)} {wording.differs(*figures)} ({given})"
    cause, why = _cause(sweep, judged)
    sentences = why, wording.differing_rows(*figures), *more
    return wording.difference(
        "forward", step, clause, cause, *sentences, first=first, second=second
    )


def _cause(sweep: Forward, judged: JudgedPair) -> tuple[Cause, str]:
    first, second = sweep.first.entries[judged.a], sweep.second.entries[judged.b]
    if _RANDOM.search(first.op) or _RANDOM.search(second.op):
        return (
            "random",
            "It draws random numbers: the seeds, the earlier draws or the modes differ.",
        )
    if sweep.exact and judged.distance < 4 * rounding.propagated_error(
        precisions.unit(judged.precision)
    ):
        return "precision", "That is as little as rounding explains."
    bad = [it.summary for it in (first, second) if it.summary.nonfinite]
    if len(bad) == 1 and bad[0].dtype == "float16":
        return (
            "precision",
            "Precision was lost: float16 ends at 65,504, and has no number below 6e-8.",
        )
    if judged.distance <= judged.explained:
        return "precision", f"Precision was lost: it magnifies the rounding of {judged.precision}."
    if first.op != second.op:
        return "mathematics", f"The mathematics differs: the first run has {wording.noun(first)}."
    if _forgot_to_transpose(sweep, judged):
        return "weights", "PyTorch and Paddle keep a linear weight transposed, and this one is not."
    theirs = {sweep.first.partner.get(it) for it in first.inputs}
    if all(it in sweep.second.partner for it in second.inputs) and not theirs >= {*second.inputs}:
        return "mathematics", "The mathematics differs: it is given another tensor."
    return "mathematics", "The mathematics differs: rounding does not explain that."


def _forgot_to_transpose(sweep: Forward, judged: JudgedPair) -> bool:
    first, second = sweep.first, sweep.second
    is_port = (first.record.producer == "torch") != (second.record.producer == "torch")
    if not (is_port and first.entries[judged.a].op == second.entries[judged.b].op == "linear"):
        return False
    weights = [it for it in second.sources(judged.b)[1:2] if it in second.partner]
    return any(
        not is_transposed(first.figures[second.partner[b]], second.figures[b]) for b in weights
    )


def _suspects(sweep: Forward, judged: JudgedPair) -> tuple[list[int], list[int]]:
    """In each run, the ops that may have made the difference. Both are empty if the pair did."""
    first, second = sweep.first, sweep.second
    theirs, own = _unverified(sweep, first, judged.a), _unverified(sweep, second, judged.b)
    equal = [
        (a, b)
        for b in own[-_MOST_COMPARED:]
        for a in theirs[-_MOST_COMPARED:]
        if distance(first.figures[a], second.figures[b]) <= judged.allowance
        and first.figures[a].norm
    ]
    verified = first.ancestors(a for a, _ in equal), second.ancestors(b for _, b in equal)
    theirs, own = (
        [it for it in theirs if it not in verified[0]],
        [it for it in own if it not in verified[1]],
    )
    if (
        first.entries[judged.a].op == second.entries[judged.b].op
        and judged.a in theirs
        and judged.b in own
    ):
        theirs, own = theirs[:-1], own[:-1]
    computing = _computing(first, theirs), _computing(second, own)
    return computing if any(computing) else (_reordering(first, theirs), _reordering(second, own))


def _unverified(sweep: Forward, run: Run, start: int) -> list[int]:
    """The entry and what went into it, as far back as values that agree, in the run's order."""

    def unverified_sources(index: int) -> list[int]:
        sources = (it for it in run.sources(index) if run.entries[it].phase == "forward")
        return [it for it in sources if not sweep.agrees(run, it)]

    return sorted(breadth_first([start], unverified_sources))


def _computing(run: Run, indices: Sequence[int]) -> list[int]:
    return [it for it in indices if not run.only_moves(it) and run.entries[it].kind == "result"]


def _reordering(run: Run, indices: Sequence[int]) -> list[int]:
    """The entries among `indices` that do more than copy their input."""

    def is_copy(index: int, source: int) -> bool:
        copy, original = run.figures[index], run.figures[source]
        found = relative_distance(copy, original)
        return found < 0.01 and is_in_same_order(copy, original, found)

    return [it for it in indices if not any(is_copy(it, source) for source in run.sources(it))]


def _at_region(
    sweep: Forward, judged: JudgedPair, step: int, theirs: list[int], own: list[int]
) -> Difference | None:
    """Blame a compiled region, if the other run has its ops one by one under the same line."""
    first, second = sweep.first, sweep.second
    for run, other, suspects, rest in ((second, first, own, theirs), (first, second, theirs, own)):
        region = run.entries[suspects[0]] if suspects else None
        if region is None or region.op != COMPILED_REGION.name or region.origin is None:
            continue
        line = region.origin.label, region.origin.lineno
        calls = {it: _cut_at(other.entries[it], line) for it in rest}
        under = [
            it
            for it in rest
            if calls[it] and other.figures[it].size == run.figures[suspects[0]].size
        ]
        if not under:
            continue
        # In a loop over blocks, the line goes on to call the next.
        result = min(
            under, key=lambda it: relative_distance(other.figures[it], run.figures[suspects[0]])
        )
        eager = replace(other.entries[result], stack=calls[result], op=region.op)
        region = replace(region, layer=eager.layer)
        how = wording.differs(other.figures[result], run.figures[suspects[0]])
        clause = f"the compiled region {how}"
        why = "Its inputs agree, and the ops in it cannot be seen. Compile less to narrow it down."
        entries = (eager, region) if run is second else (region, eager)
        return wording.difference(
            "forward", step, clause, "mathematics", why, first=entries[0], second=entries[1]
        )
    return None


def _cut_at(entry: Entry, line: tuple[str, int]) -> tuple[Location, ...]:
    """An entry's stack down to `line`, or nothing if the line is not in it."""
    places = [(it.label, it.lineno) for it in entry.stack]
    return entry.stack[: places.index(line) + 1] if line in places else ()


def _among_unpaired(
    sweep: Forward, judged: JudgedPair, step: int, theirs: list[int], own: list[int]
) -> Difference:
    """Blame one of the second run's ops whose results have no agreeing counterpart."""
    first, second = sweep.first, sweep.second
    draws = [it for it in own if _RANDOM.search(second.entries[it].op)]
    unstable = [it for it in own if it in sweep.unstable[second]]
    if not first.entries[judged.a].summary.nonfinite:
        unstable = [it for it in own if _overflows(second, it)] or unstable
    group = (draws or unstable)[:1] or _first_call(second, own)
    b, counterparts = group[-1], _first_call(first, theirs) or [judged.a]
    if group == [judged.b] and counterparts == [judged.a]:
        return _at_pair(sweep, judged, step)
    alike = [
        it
        for it in (*theirs, *first.sources(judged.a))
        if first.figures[it].size == second.figures[b].size
    ]
    nearest = min(
        alike, key=lambda it: relative_distance(first.figures[it], second.figures[b]), default=None
    )
    result = first.figures[judged.a], second.figures[judged.b]
    if nearest is not None and not draws and (theirs or b != own[-1] or len(own) == 1):
        how = wording.differs(first.figures[nearest], second.figures[b])
        clause = f"{wording.noun(second.entries[b])} {how}"
    else:
        clause = f"what comes of {wording.noun(second.entries[b])} {wording.differs(*result)}"
    entries = [second.entries[it] for it in group]
    cause, why = _cause_among(
        sweep, judged, entries, [first.entries[it] for it in _first_call(first, theirs)]
    )
    if unstable and not draws:
        how = (
            "its result is not finite in"
            if _overflows(second, b)
            else "it magnifies the rounding of"
        )
        cause, why = "precision", f"Precision was lost: {how} {judged.precision}."
    other = _representative(first, [first.entries[it] for it in counterparts])
    return wording.difference(
        "forward", step, clause, cause, why, first=other, second=_representative(second, entries)
    )


def _overflows(run: Run, index: int) -> bool:
    """Whether an op other than a mask computes a NaN or an infinity from finite values."""
    inputs = [run.entries[it].summary for it in run.sources(index)]
    is_masking = "choice" in run.roles(index) or index not in run.from_values
    is_new = run.entries[index].summary.nonfinite and not any(it.nonfinite for it in inputs)
    return bool(is_new) and not is_masking


def _cause_among(
    sweep: Forward, judged: JudgedPair, own: list[Entry], theirs: list[Entry]
) -> tuple[Cause, str]:
    if draws := [entry for entry in (*own, *theirs) if _RANDOM.search(entry.op)]:
        return _entering(draws[0])
    if all(entry.kind in SOURCES for entry in own):
        return _entering(own[0])
    if (found := _cause(sweep, judged))[0] == "precision":
        return found
    other = f"the first has {wording.listed(theirs)}" if theirs else "the first has nothing"
    why = f"The mathematics differs: where the second run has {wording.listed(own)}, {other}."
    if not all(map(own[0].shares_line, own)):
        lines = [entry.origin for entry in own if entry.origin]
        why += f" No value between {lines[0]} and {lines[-1]} could be paired."
    return "mathematics", why


def _first_call(run: Run, suspects: list[int]) -> list[int]:
    """The suspects that ran in the same layer as the first.

    Had that layer's result been right, it would have been paired.

    Constants, such as a mask that is built in another way, come last.
    """
    computed = [it for it in suspects if it in run.from_values] or suspects
    if not computed:
        return []
    start = run.entries[computed[0]]
    if start.op == COMPILED_REGION.name:
        return computed[:1]
    count = next(
        (n for n, it in enumerate(computed) if run.entries[it].layer != start.layer), len(computed)
    )
    return computed[:count]


def _representative(run: Run, entries: list[Entry]) -> Entry:
    """One entry to show for several: the last if they share a line, else their layer's call."""
    first = entries[0]
    if all(map(first.shares_line, entries)):
        return entries[-1]
    columns = zip(*(entry.stack for entry in entries), strict=False)
    call = tuple(column[0] for column in takewhile(lambda lines: len({*lines}) == 1, columns))
    # The call of a container or of the whole model says less than the first op does.
    under = (it for it in run.entries if it.kind == "result" and it.stack[: len(call)] == call)
    is_sublayer = re.search(r"[.[>]", first.layer)
    is_own_call = call and is_sublayer and all(it.layer.startswith(first.layer) for it in under)
    return replace(first, stack=call) if is_own_call else first


def _left_out(sweep: Forward, judged: JudgedPair, step: int, theirs: list[int]) -> Difference:
    """Blame ops that only the first run has, at the second run's line where they belong."""
    first, second = sweep.first, sweep.second
    missing = [first.entries[it] for it in _first_call(first, theirs)]
    blamed = second.entries[judged.b]
    for source in missing[0].inputs:
        made = first.entries[source]
        if made.kind == "result" and made.shares_line(missing[0]):
            blamed = second.entries[first.partner.get(source, second.sources(judged.b)[0])]
    if all(map(first.only_moves, theirs)):
        # A reshape stands where a transpose should.
        moved = [it for it in second.sources(judged.b) if second.only_moves(it)]
        unlike = [it for it in moved if second.partner.get(it) not in first.sources(judged.a)]
        blamed = second.entries[unlike[0]] if unlike else blamed
    result = wording.differs(first.figures[judged.a], second.figures[judged.b])
    clause = f"{wording.noun(second.entries[judged.b])} {result}"
    is_random = any(_RANDOM.search(entry.op) for entry in missing)
    side = "after" if judged.a in theirs else "before"
    why = f"The first run has {wording.listed(missing)} {side} it, and the second does not."
    cause: Cause = "random" if is_random else "mathematics"
    return wording.difference("forward", step, clause, cause, why, first=missing[0], second=blamed)
