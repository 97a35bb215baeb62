"""Lines up two sequences that each have items which the other lacks, in about linear time."""

from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher

_AGREEMENT = 2
"""How many items in a row must be equal for the sequences to be back in step."""
_SHORT = 100


def aligned(left: Sequence[Hashable], right: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The positions of equal items, in order. Short sequences are searched more thoroughly."""
    if left == right or max(len(left), len(right)) > _SHORT:
        yield from in_step(left, right)
        return
    for i, j, length in SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks():
        yield from zip(range(i, i + length), range(j, j + length), strict=True)


def in_step(left: Sequence[Hashable], right: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The positions of equal items, skipping as few as it can each time that they differ."""
    # difflib is quadratic, and takes the longest match first, which may be of another step.
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] != right[j]:
            if (found := _back_in_step(left, right, i, j)) is None:
                return
            i, j = found
        yield i, j
        i, j = i + 1, j + 1


def _back_in_step(
    left: Sequence[Hashable], right: Sequence[Hashable], i: int, j: int
) -> tuple[int, int] | None:
    """The nearest positions from which the two agree again."""
    seen_left: dict[tuple[Hashable, ...], int] = {}
    seen_right: dict[tuple[Hashable, ...], int] = {}
    for ahead in range(max(len(left) - i, len(right) - j)):
        here = tuple(left[i + ahead : i + ahead + _AGREEMENT])
        there = tuple(right[j + ahead : j + ahead + _AGREEMENT])
        seen_left.setdefault(here, i + ahead)
        seen_right.setdefault(there, j + ahead)
        for run in here, there:
            if run and run in seen_left and run in seen_right:
                return seen_left[run], seen_right[run]
    return None
