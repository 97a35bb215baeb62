"""The `ranks-differ` warning: replicas of a parameter start equal and drift apart."""

from collections.abc import Mapping

from sot_notebook.support.words import counted
from sot_notebook.trace.backward import Finding, Replicas
from sot_notebook.trace.stacks import user_line


def drift(ranks: Mapping[int, Replicas]) -> Finding | None:
    """The earliest drift between the lowest rank and any other."""
    first, *others = sorted(ranks)
    found = (_between(first, ranks[first], other, ranks[other]) for other in others)
    return min(filter(None, found), key=lambda it: it.pass_number or 0, default=None)


def _between(rank: int, ours: Replicas, other: int, theirs: Replicas) -> Finding | None:
    mine, yours = _by_step(ours), _by_step(theirs)
    differing = {
        step: [name for name, value in row.items() if yours[step].get(name, value) != value]
        for step, row in mine.items()
        if step in yours
    }
    steps = [*differing]
    # Shards differ from the start, and replicas that are averaged now and then agree again.
    start = next((n for n, step in enumerate(steps) if differing[step]), 0)
    if not start:
        return None
    last_equal, step = steps[start - 1 : start + 1]
    equal = {n: (mine[n].keys() & yours[n].keys()) - set(differing[n]) for n in steps}
    drifted = set().union(*map(equal.__getitem__, steps[:start]))
    drifted = drifted.difference(*map(equal.__getitem__, steps[start:]))
    if not (names := [name for name in differing[step] if name in drifted]):
        return None
    when = f"step {step:,}" if step == last_equal + 1 else f"steps {last_equal + 1:,} to {step:,}"
    more = f", and so did {counted(len(names) - 1, 'other parameter')}" * (len(names) > 1)
    return Finding(
        "ranks-differ",
        "",
        f"{names[0]} was equal on ranks {rank} and {other}, and came to differ in {when}{more}. "
        "They did not agree again.",
        user_line(ours.stack),
        ours.stack,
        "Check that each forward pass goes through the data-parallel wrapper, that a step's last "
        "pass is outside no_sync(), and that no rank alone changes gradients, rates or weights.",
        reached=tuple(names),
        pass_number=step,
    )


def _by_step(replicas: Replicas) -> dict[int, dict[str, int]]:
    return {
        row.step: {
            name: value
            for name, value in zip(replicas.names, row.values, strict=False)
            if value is not None
        }
        for row in replicas.checksums
    }
