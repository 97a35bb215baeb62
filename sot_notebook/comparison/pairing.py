"""Decides which forward tensor of one run stands for which of the other.

Tensors are first paired by the order of their ops and sizes. Where that gives a pair that is far
apart, a tensor with nearly the same values takes its place, whatever op made it. What is left lies
beyond a real difference or was spelled another way, and is paired by order once more.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from sot_notebook.comparison.distances import relative_distance
from sot_notebook.comparison.runs import Run, link, unlink
from sot_notebook.support.alignment import aligned

CLOSE = 0.1
"""Unrelated tensors are about 1.4 apart. Two that are nearer than this are the same one."""
_CERTAIN = 1e-5
_CLOSE_NUMBERS = 1e-4
"""Two single numbers are often near each other by chance."""
_NEARER = 3
"""How many times nearer a tensor must be to take another's partner."""
_WINDOW = 24


def pair(first: Run, second: Run, left: Sequence[int], right: Sequence[int]) -> None:
    """Pair these forward entries of the two runs, which belong to the same step."""
    if left and right:
        _Pairing(first, second, left, right).run()


class _Pairing:
    """Pairs the forward entries of one step in two runs, and stores that in their `partner`."""

    def __init__(self, first: Run, second: Run, left: Sequence[int], right: Sequence[int]) -> None:
        self._first, self._second = first, second
        self._left, self._right = left, right
        self._distances: dict[tuple[int, int], float] = {}
        self._losses = [
            [index for index in indices if run.entries[index].is_loss]
            for run, indices in ((first, left), (second, right))
        ]

    def run(self) -> None:
        self._by_order(self._left, self._right, {}, {})
        moved = self._by_value()
        if moved or any(index not in self._second.partner for index in self._right):
            self._beyond_close_pairs()
        self._weights_by_gradient()
        for a, b in zip(*self._losses, strict=False):
            link(self._first, self._second, a, b)
        if not all(self._losses):
            self._results()
            self._last_results()

    def _distance(self, a: int | None, b: int | None) -> float:
        if a is None or b is None:
            return np.inf
        if (a, b) not in self._distances:
            self._distances[a, b] = relative_distance(
                self._first.figures[a], self._second.figures[b]
            )
        return self._distances[a, b]

    def _by_order(
        self, left: Sequence[int], right: Sequence[int], *anchors: dict[int, int]
    ) -> None:
        """Align entries within groups. Logging and evaluation are kept apart from training."""
        groups: defaultdict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        runs = self._first, self._second
        for side, (run, indices) in enumerate(zip(runs, (left, right), strict=True)):
            for index in indices:
                is_training = all(self._losses) and index in run.feeds_loss
                groups[_group(run, index), is_training, anchors[side].get(index)][side].append(
                    index
                )
        for group in groups.values():
            keys = ([_key(run, it) for it in each] for run, each in zip(runs, group, strict=True))
            for i, j in aligned(*keys):
                link(*runs, group[0][i], group[1][j])

    def _by_value(self) -> bool:
        """Pair entries anew where another's values are much nearer. Return whether any moved."""
        first, second, moved = self._first, self._second, False
        by_value, expected = _ValueIndex(first, self._left), 0
        for b in self._right:
            a = second.partner.get(b)
            if (now := self._distance(a, b)) > _CERTAIN:
                limit = min(CLOSE if second.figures[b].size > 1 else _CLOSE_NUMBERS, now / _NEARER)
                for found in by_value.near(second, b, expected, limit):
                    gap = self._distance(found, b)
                    is_free = gap * _NEARER < self._distance(found, first.partner.get(found))
                    if gap < limit and is_free and self._may_pair(found, b):
                        link(first, second, found, b)
                        a, now, moved = found, gap, True
                        break
            if a is not None and now < CLOSE:
                expected = a
        return moved

    def _may_pair(self, a: int, b: int) -> bool:
        """Whether two entries with nearly equal values can be the same tensor.

        A weight's values also pass through the op that drew them, and through its casts.
        """
        first, second = self._first, self._second
        if (_group(first, a) == "weights") != (_group(second, b) == "weights"):
            return not (first.sources(a) or second.sources(b)) and bool(
                first.consumers.get(a) and second.consumers.get(b)
            )
        is_training = a in first.feeds_loss, b in second.feeds_loss
        return not all(self._losses) or is_training[0] == is_training[1]

    def _beyond_close_pairs(self) -> None:
        """Pair the rest by order, among those that come from the same close pair."""
        first, second = self._first, self._second
        for b in self._right:
            if _group(second, b) == "ops" and self._distance(second.partner.get(b), b) >= CLOSE:
                unlink(second, first, b)
        anchors: list[dict[int, int]] = [{}, {}]
        for run, indices, latest in zip(
            (first, second), (self._left, self._right), anchors, strict=True
        ):
            for index in indices:
                if index in run.partner and run.entries[index].kind != "input":
                    latest[index] = index if run is second else run.partner[index]
                else:
                    latest[index] = max(
                        (latest.get(it, -1) for it in run.sources(index)), default=-1
                    )
        left = [index for index in self._left if index not in first.partner]
        self._by_order(left, [it for it in self._right if it not in second.partner], *anchors)

    def _weights_by_gradient(self) -> None:
        """Pair equal weights, such as biases that all start at zero, by their gradients."""
        first, second = self._first, self._second
        step = second.entries[self._right[0]].step
        theirs, own = first.gradients[step], second.gradients[step]
        equal: defaultdict[Hashable, list[int]] = defaultdict(list)
        for a in self._left:
            if a in theirs and _group(first, a) == "weights":
                equal[first.figures[a].size, first.figures[a].summary.bit_sum].append(a)

        def apart(a: int | None, b: int | None) -> float:
            if a not in theirs or b not in own:
                return np.inf
            return relative_distance(first.figures[theirs[a]], second.figures[own[b]])

        for b in (it for it in self._right if it in own and _group(second, it) == "weights"):
            candidates = equal[second.figures[b].size, second.figures[b].summary.bit_sum]
            if candidates and (now := apart(second.partner.get(b), b)) > CLOSE:
                a = min(candidates, key=lambda it: apart(it, b))
                if apart(a, b) * _NEARER < min(now, apart(a, first.partner.get(a))):
                    swapped = second.partner.get(b), first.partner.get(a)
                    link(first, second, a, b)
                    if swapped[0] is not None and swapped[1] is not None:
                        link(first, second, swapped[0], swapped[1])

    def _results(self) -> None:
        """With no loss to go by, pair what is left of the results that nothing else used."""
        ends = [
            [
                it
                for it in indices[::-1]
                if _is_result(run, it, indices[-1]) and it not in run.partner
            ]
            for run, indices in ((self._first, self._left), (self._second, self._right))
        ]
        sizes = [self._first.figures[it].size for it in ends[0]]
        for i, j in aligned(sizes, [self._second.figures[it].size for it in ends[1]]):
            link(self._first, self._second, ends[0][i], ends[1][j])

    def _last_results(self) -> None:
        """Pair the final results where one run adds a last op, such as a residual or softmax."""
        runs = self._first, self._second
        for in_layer in (True, False):
            a, b = (
                _last(run, it, in_layer)
                for run, it in zip(runs, (self._left, self._right), strict=True)
            )
            if a is None or b is None or runs[0].figures[a].size != runs[1].figures[b].size:
                continue
            for run, own, twin in (
                (runs[0], a, runs[1].partner.get(b)),
                (runs[1], b, runs[0].partner.get(a)),
            ):
                is_computed = own not in run.partner and not run.only_moves(own)
                if is_computed and twin in run.ancestors([own]):
                    link(*runs, a, b)
                    return


class _ValueIndex:
    """The first run's entries by size, to be searched for values in bounded time."""

    def __init__(self, run: Run, indices: Sequence[int]) -> None:
        self._run = run
        self._members: defaultdict[int, list[int]] = defaultdict(list)
        self._by_checksum: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        for index in indices:
            figures = run.figures[index]
            self._members[figures.size].append(index)
            self._by_checksum[figures.size, figures.summary.bit_sum].append(index)
        self._tables: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = {}

    def near(self, other: Run, index: int, expected: int, limit: float) -> Iterator[int]:
        """Entries that may be within `limit` of the other run's, the likeliest first."""
        wanted = other.figures[index]
        if wanted.size not in self._members:
            return
        members, projections, order, leading = self._table(wanted.size)
        # Those that ran at about this time, and those whose first projection is nearest.
        now = int(members.searchsorted(expected))
        alike = int(leading.searchsorted(wanted.projections[0]))
        rows = np.union1d(
            np.arange(max(now - _WINDOW, 0), min(now + _WINDOW, len(members))),
            order[max(alike - _WINDOW, 0) : alike + _WINDOW],
        )
        gaps = np.linalg.norm(projections[rows] - wanted.projections, axis=1)
        is_near = gaps <= 2 * limit * wanted.norm
        found = members[rows[is_near]]
        yield from found[np.lexsort((found, found < expected, gaps[is_near]))].tolist()
        # The same elements in another order: a transposed weight.
        yield from self._by_checksum.get((wanted.size, wanted.summary.bit_sum), [])[:_WINDOW]

    def _table(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        if size not in self._tables:
            members = np.array(self._members[size])
            projections = np.stack([self._run.figures[it].projections for it in members])
            order = projections[:, 0].argsort()
            self._tables[size] = members, projections, order, projections[order, 0]
        return self._tables[size]


def _group(run: Run, index: int) -> str:
    """Whether an entry is ordered among "weights" or "ops". Data made in the run is an op's."""
    return "weights" if run.entries[index].kind in ("parameter", "input") else "ops"


def _key(run: Run, index: int) -> tuple[str, int]:
    return run.entries[index].op if _group(run, index) == "ops" else "", run.figures[index].size


def _last(run: Run, indices: Sequence[int], in_layer: bool) -> int | None:
    """The last result, or the last that a layer made, unless that is a single number."""
    entries = run.entries
    results = (
        it for it in indices[::-1] if entries[it].kind == "result" and not entries[it].output
    )
    last = next((it for it in results if entries[it].layer or not in_layer), None)
    return last if last is not None and run.figures[last].size > 1 else None


def _is_result(run: Run, index: int, last: int) -> bool:
    """Whether an entry is one of the run's outputs, which no later op used.

    A single number that is not the last thing computed is more likely to be for a log.
    """
    entry = run.entries[index]
    is_unused = entry.kind == "result" and not entry.output and not run.consumers.get(index)
    is_wanted = index in run.in_model or not run.in_model
    return is_unused and is_wanted and (run.figures[index].size > 1 or index == last)
