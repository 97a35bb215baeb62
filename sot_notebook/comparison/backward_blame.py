"""Finds the op, hook or detach that made two runs' gradients differ."""

from collections.abc import Sequence

from sot_notebook.comparison import wording
from sot_notebook.comparison.distances import relative_distance
from sot_notebook.comparison.runs import Run
from sot_notebook.comparison.sweeps import Backward, JudgedPair
from sot_notebook.support.graphs import breadth_first
from sot_notebook.trace.comparison import Cause, Difference
from sot_notebook.trace.fingerprint import Entry


def blame(sweep: Backward, judged: JudgedPair, step: int) -> Difference:
    """Describe a difference between two gradients, at the line that made it."""
    first, second = sweep.first, sweep.second
    figures = sweep.pair_figures(judged.a, judged.b)
    assert figures is not None
    theirs, own = _senders(sweep, first, judged.a), _senders(sweep, second, judged.b)
    cause, why, entries = (
        _at_hook(sweep, judged, theirs, own)
        or _at_cut(sweep, judged, theirs, own)
        or _at_derivative(sweep, judged, theirs, own)
    )
    subject = second.entries[judged.b]
    sent = f"the gradient of {wording.noun(subject)}"
    if (
        subject.kind == "result"
        and entries[1].op not in ("hook", "detach")
        and entries[1] is not subject
    ):
        sent = f"the gradient that {wording.noun(entries[1])} sends"
    clause = f"{sent} {wording.differs(*figures)}"
    if missing := [
        name
        for name, run, it in (("first", first, judged.a), ("second", second, judged.b))
        if sweep.figures(run, it) is None
    ]:
        clause = f"{wording.noun(subject)} gets no gradient in the {missing[0]} run"
    where = wording.differing_rows(*figures)
    return wording.difference(
        "backward", step, clause, cause, why, where, first=entries[0], second=entries[1]
    )


_Blamed = tuple[Cause, str, tuple[Entry, Entry]]


def _senders(sweep: Backward, run: Run, node: int) -> list[int]:
    """The ops between `node` and the gradients that agree, in the order of the backward pass."""

    def consumers(index: int) -> Sequence[int]:
        return sweep.before(run, index) if index == node or not sweep.agrees(run, index) else ()

    return sorted(breadth_first([node], consumers)[1:], reverse=True)


def _counterpart(run: Run, other: Run, index: int, otherwise: list[int]) -> Entry:
    """The other run's entry for this one, or for the first one made from it that has a partner."""
    made_from_it = breadth_first([index], lambda it: run.consumers.get(it, ()))
    partners = (run.partner[it] for it in made_from_it if it in run.partner)
    return other.entries[next(partners, otherwise[0])]


def _at_hook(
    sweep: Backward, judged: JudgedPair, theirs: list[int], own: list[int]
) -> _Blamed | None:
    """Blame a gradient hook, unless the gradients differed before it ran."""
    first, second = sweep.first, sweep.second
    hooks = _hooks(sweep, first, judged.a, theirs), _hooks(sweep, second, judged.b, own)
    if not any(hooks):
        return None
    given = [
        run.gradients_before_hooks(sweep.gradients[run].get(it))
        for run, it in ((first, judged.a), (second, judged.b))
    ]
    on_pair = [
        hook.subject == it
        for each, it in zip(hooks, (judged.a, judged.b), strict=True)
        for hook in each
    ]
    if (
        all(on_pair)
        and given[0]
        and given[1]
        and relative_distance(given[0], given[1]) > judged.allowance
    ):
        return None
    which = (
        "Hooks change it in both runs"
        if all(hooks)
        else f"A hook changes it in the {'second' if hooks[1] else 'first'} run"
    )
    entries = (
        (hooks[0] or [first.entries[judged.a]])[0],
        (hooks[1] or [second.entries[judged.b]])[0],
    )
    return "mathematics", f"{which}.", entries


def _hooks(sweep: Backward, run: Run, node: int, senders: list[int]) -> list[Entry]:
    nodes = [*(it for it in senders if not sweep.agrees(run, it)), node]
    gradients = (
        run.entries[sweep.gradients[run][it]] for it in nodes if it in sweep.gradients[run]
    )
    return [entry for entry in gradients if entry.op == "hook"]


def _at_cut(
    sweep: Backward, judged: JudgedPair, theirs: list[int], own: list[int]
) -> _Blamed | None:
    """Blame a path to the loss that carries a gradient in one run only."""
    first, second = sweep.first, sweep.second
    counts = [
        sum(run.entries[it].op == "detach" for it in each)
        for run, each in ((first, theirs), (second, own))
    ]
    for name, run, other, senders, rest in (
        ("second", second, first, own, [*theirs, judged.a]),
        ("first", first, second, theirs, [*own, judged.b]),
    ):
        cuts = [
            it
            for it in senders
            if run.entries[it].op == "detach" and counts[run is second] > counts[run is first]
        ]
        cuts += (
            it
            for it in senders
            if it not in sweep.gradients[run] and run.partner.get(it) in sweep.gradients[other]
        )
        if cuts:
            here = run.entries[cuts[0]]
            there = _beside_cut(run, other, cuts[0], rest)
            why = f"In the {name} run no gradient passes {wording.noun(here)}."
            return "mathematics", why, (there, here) if run is second else (here, there)
    return None


def _beside_cut(run: Run, other: Run, cut: int, otherwise: list[int]) -> Entry:
    """The other run's entry to show beside a detach: the op before it, if they share a line."""
    entry = run.entries[cut]
    for source in entry.inputs if entry.op == "detach" else ():
        if source in run.partner and run.entries[source].shares_line(entry):
            return other.entries[run.partner[source]]
    return _counterpart(run, other, cut, otherwise)


def _at_derivative(
    sweep: Backward, judged: JudgedPair, theirs: list[int], own: list[int]
) -> _Blamed:
    first, second = sweep.first, sweep.second
    a, b = _likeliest(first, second, theirs, judged.a), _likeliest(second, first, own, judged.b)
    if first.entries[a].is_custom and not second.entries[b].is_custom:
        b = first.partner.get(a, b)
    elif second.partner.get(b) in theirs:
        a = second.partner[b]
    entries = first.entries[a], second.entries[b]
    figures = [sweep.figures(run, it) for run, it in ((first, judged.a), (second, judged.b))]
    overflowed = [it for it in figures if it and it.summary.nonfinite]
    if judged.precision == "float16" and (
        len(overflowed) == 1 or judged.distance <= judged.explained
    ):
        lost = "overflows float16; lower" if overflowed else "underflows float16; raise"
        return "precision", f"Precision was lost: the gradient {lost} the loss scale.", entries
    if not all(figures):
        return "mathematics", "It is frozen or unused there.", entries
    if custom := [entry for entry in entries[::-1] if entry.is_custom]:
        return (
            "mathematics",
            f"The derivative of {custom[0].op} is the user's own, and its forward result agrees.",
            entries,
        )
    return "mathematics", "The forward results agree, and the derivatives do not.", entries


def _likeliest(run: Run, other: Run, senders: list[int], node: int) -> int:
    """The op likeliest to have sent a wrong gradient.

    That is one whose derivative the user wrote, else one that the other run lacks, else any.
    """

    def rank(index: int) -> tuple[bool, bool, bool]:
        entry, partner = run.entries[index], run.partner.get(index)
        is_shared = partner is not None and other.entries[partner].op == entry.op
        return not entry.is_custom, run.only_moves(index), is_shared

    return min(senders, key=rank, default=node)
