"""Lines up two dumps of one program, though each has ops that the other lacks."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from sot_notebook.engine.amp.names import op_name
from sot_notebook.engine.amp.scaling import SCALE_LOSS, UNSCALE
from sot_notebook.support.alignment import in_step
from sot_notebook.trace.numerics import Checked, Compared

_Key: TypeAlias = tuple[str, int]

# Mixed precision adds these anywhere, so that two of them in a row need not correspond.
_ADDED = {"cast", SCALE_LOSS.name, UNSCALE.name}


def is_added_by_amp(checked: Checked) -> bool:
    return checked.op.removesuffix("_grad") in _ADDED


def pair_up(reference: Sequence[Checked], low: Sequence[Checked]) -> Iterator[Compared]:
    """Every tensor of both runs, in order, beside the same op's output of the same size."""
    left, right = (
        [position for position, checked in enumerate(run) if not is_added_by_amp(checked)]
        for run in (reference, low)
    )
    keys = [_key(reference[i]) for i in left], [_key(low[j]) for j in right]
    matches = [(left[i], right[j]) for i, j in in_step(*keys)]
    done_left = done_right = 0
    for i, j in [*matches, (len(reference), len(low))]:
        yield from (Compared(checked, None) for checked in reference[done_left:i])
        yield from (Compared(None, checked) for checked in low[done_right:j])
        if i < len(reference):
            yield Compared(reference[i], low[j])
        done_left, done_right = i + 1, j + 1


def _key(checked: Checked) -> _Key:
    return op_name(checked.op), checked.numel
