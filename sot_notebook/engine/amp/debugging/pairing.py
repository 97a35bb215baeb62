"""Lines up two dumps of one program, though each has ops that the other lacks."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from sot_notebook.engine.amp.names import op_name
from sot_notebook.engine.amp.scaling import SCALE_LOSS, UNSCALE
from sot_notebook.trace.numerics import Checked, Compared

_Key: TypeAlias = tuple[str, int]

# Mixed precision adds these anywhere, so that two of them in a row need not correspond.
_ADDED = {"cast", SCALE_LOSS.name, UNSCALE.name}
_AGREEMENT = 2
"""How many tensors in a row must correspond for the dumps to be back in step."""


def is_added_by_amp(checked: Checked) -> bool:
    return checked.op.removesuffix("_grad") in _ADDED


def pair_up(reference: Sequence[Checked], low: Sequence[Checked]) -> Iterator[Compared]:
    """Every tensor of both runs, in order, beside the same op's output of the same size."""
    left, right = (
        [position for position, checked in enumerate(run) if not is_added_by_amp(checked)]
        for run in (reference, low)
    )
    keys = [_key(reference[i]) for i in left], [_key(low[j]) for j in right]
    matches = [(left[i], right[j]) for i, j in _matches(*keys)]
    done_left = done_right = 0
    for i, j in [*matches, (len(reference), len(low))]:
        yield from (Compared(checked, None) for checked in reference[done_left:i])
        yield from (Compared(None, checked) for checked in low[done_right:j])
        if i < len(reference):
            yield Compared(reference[i], low[j])
        done_left, done_right = i + 1, j + 1


def _key(checked: Checked) -> _Key:
    return op_name(checked.op), checked.numel


def _matches(left: list[_Key], right: list[_Key]) -> Iterator[tuple[int, int]]:
    # Not difflib: it takes the longest match first, and so may pair different training steps.
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] != right[j]:
            if (found := _back_in_step(left, right, i, j)) is None:
                return
            i, j = found
        yield i, j
        i, j = i + 1, j + 1


def _back_in_step(left: list[_Key], right: list[_Key], i: int, j: int) -> tuple[int, int] | None:
    """The nearest positions from which the two agree again."""
    seen_left: dict[tuple[_Key, ...], int] = {}
    seen_right: dict[tuple[_Key, ...], int] = {}
    for ahead in range(max(len(left) - i, len(right) - j)):
        here = tuple(left[i + ahead : i + ahead + _AGREEMENT])
        there = tuple(right[j + ahead : j + ahead + _AGREEMENT])
        seen_left.setdefault(here, i + ahead)
        seen_right.setdefault(there, j + ahead)
        for run in here, there:
            if run and run in seen_left and run in seen_right:
                return seen_left[run], seen_right[run]
    return None
