"""Compares runs of which only checksums, or the tensor checker's figures, are known."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from sot_notebook.comparison import wording
from sot_notebook.comparison.outcome import Outcome
from sot_notebook.engine.amp.debugging.pairing import pair_up
from sot_notebook.engine.amp.debugging.verdicts import judge, magnitude
from sot_notebook.support.alignment import aligned
from sot_notebook.support.words import counted
from sot_notebook.trace.comparison import PairedTensor
from sot_notebook.trace.fingerprint import Entry, FingerprintRecord
from sot_notebook.trace.numerics import Checked

_INITIALISERS = re.compile(r"uniform|gaussian|normal")
_READS_WEIGHTS = re.compile(r"matmul|linear|conv|embedding")
_NO_SIZE = "A checksum does not say by how much, so this may be no more than rounding."


def by_checksums(first: FingerprintRecord, second: FingerprintRecord) -> Outcome:
    """Compare two runs by their tensors' checksums alone.

    A tensor agrees if the other run has its checksum in that step, under whatever name.
    """
    found = Outcome()
    known = [{(it.step, it.summary.checksum) for it in run.entries} for run in (first, second)]
    paired = _paired(first.entries, second.entries)
    pairs = [(a, b) for a, b in paired if a.summary.checksum and b.summary.checksum]
    differs = [(b.step, b.summary.checksum) not in known[0] for _, b in pairs]
    overwritten = _overwritten(pairs, differs)
    for position, (a, b) in enumerate(pairs):
        if position in overwritten:
            continue
        blamed = None
        if differs[position] and found.first is None:
            clause = f"{b.name or wording.noun(b)} has another checksum"
            blamed = wording.difference(
                b.phase, b.step, clause, "unknown", _NO_SIZE, first=a, second=b
            )
        found.add(_shown(a, b, differs[position], None), blamed)
    if overwritten:
        found.notes.append(
            f"{counted(len(overwritten), 'initial random value')} differed and were passed over, "
            "because the first op that reads weights agrees."
        )
    shares = [len(known[0] & known[1]) / (len(each) or 1) for each in known]
    _conclude(found, max(shares), "by their checksums")
    return found


def by_checker(first: FingerprintRecord, second: FingerprintRecord) -> Outcome:
    """Compare two checker folders as `compare_accuracy` does, with the first as the reference."""
    assert first.numerics is not None and second.numerics is not None
    found, hits = Outcome(), (first.numerics.hits, second.numerics.hits)
    # The rows hold every tensor of both runs, in order.
    first_entries, second_entries = iter(first.entries), iter(second.entries)
    for row in judge(list(pair_up(*hits)), loss_scale=1):
        reference = next(first_entries) if row.reference else None
        if row.low is None:
            continue
        b = next(second_entries)
        if not (reference or row.verdict):
            continue
        a, blamed = reference or b, None
        if row.verdict and found.first is None:
            blamed = wording.difference(
                b.phase, b.step, row.verdict.rstrip("."), "unknown", first=a, second=b
            )
        moved = _extremes_distance(row.reference, row.low) if row.reference else None
        found.add(_shown(a, b, bool(row.verdict), moved), blamed)
    _conclude(
        found,
        found.pair_count / min(map(len, hits)),
        "by their extremes and their counts of NaN, Inf and zero",
    )
    return found


def _paired(left: Sequence[Entry], right: Sequence[Entry]) -> Iterator[tuple[Entry, Entry]]:
    """Pair two logs' entries by op and shape, and a lone leftover by its shape alone."""
    groups: defaultdict[tuple[int, int], tuple[list[Entry], list[Entry]]] = defaultdict(
        lambda: ([], [])
    )
    for side, entries in enumerate((left, right)):
        for entry in entries:
            groups[entry.step, ("forward", "backward", "update").index(entry.phase)][side].append(
                entry
            )
    for _, (theirs, own) in sorted(groups.items(), key=lambda group: group[0]):
        keys = [[(it.op, it.summary.shape) for it in each] for each in (theirs, own)]
        done = 0, 0
        for i, j in [*aligned(*keys), (len(theirs), len(own))]:
            skipped = theirs[done[0] : i], own[done[1] : j]
            # One op in the place of another. Longer stretches are two spellings of who knows what.
            if len(skipped[0]) == len(skipped[1]) == 1 and keys[0][i - 1][1] == keys[1][j - 1][1]:
                yield skipped[0][0], skipped[1][0]
            if i < len(theirs):
                yield theirs[i], own[j]
            done = i + 1, j + 1


def _overwritten(pairs: Sequence[tuple[Entry, Entry]], differs: Sequence[bool]) -> set[int]:
    """The positions of initial weights that differ, if a checkpoint was then loaded over them."""
    read = next((at for at, (_, b) in enumerate(pairs) if _READS_WEIGHTS.search(b.op)), None)
    if read is None or differs[read]:
        return set()
    drawn = {at for at in range(read) if _INITIALISERS.search(pairs[at][1].op)}
    scaled = {at + 1 for at in drawn if pairs[at + 1][1].op == "scale"}
    return {at for at in drawn | scaled if differs[at]}


def _extremes_distance(reference: Checked, low: Checked) -> float | None:
    """How far the extremes are apart, as a share of the largest magnitude."""
    gap = max(abs(reference.maximum - low.maximum), abs(reference.minimum - low.minimum))
    share = gap / max(magnitude(reference), magnitude(low)) if gap else 0.0
    return share if share == share else None


def _shown(first: Entry, second: Entry, differs: bool, difference: float | None) -> PairedTensor:
    where = second.phase, second.step, second.layer, second.op
    lines = second.origin, first.origin, first.op, second.name
    return PairedTensor(*where, differs, difference, None, *lines, second.stack, first.stack)


def _conclude(found: Outcome, share: float, how: str) -> None:
    found.is_undecided = found.first is None and (share < 0.5 or not found.pair_count)
    tensors = counted(found.pair_count, "tensor")
    found.message = (
        f"Too little could be paired to say where the runs part: {tensors}."
        if found.is_undecided
        else f"The runs agree on {tensors}, {how}."
    )
