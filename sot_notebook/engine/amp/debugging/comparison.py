"""`compare_accuracy`: two dumps in, a workbook and the op where they part out."""

import math
import os
from typing import TYPE_CHECKING

from sot_notebook.engine.amp.debugging import display, dumps
from sot_notebook.engine.amp.debugging.pairing import is_added_by_amp, pair_up
from sot_notebook.engine.amp.debugging.verdicts import judge
from sot_notebook.engine.amp.debugging.workbook import write_workbook
from sot_notebook.trace.files import MAX_BYTES
from sot_notebook.trace.numerics import Compared

if TYPE_CHECKING:
    from sot_notebook.results import Measurements


def compare_accuracy(
    dump_path: dumps.Folder,
    another_dump_path: dumps.Folder,
    output_filename: str | os.PathLike[str],
    loss_scale: float = 1,
    dump_all_tensors: bool = False,
    *,
    max_bytes: int = MAX_BYTES,
) -> "Measurements":
    """Compare a float32 run's dump with a low-precision run's, both made with `CHECK_ALL`.

    `loss_scale` is what the second run multiplied its loss by. The workbook always has every
    tensor, so `dump_all_tensors` has no effect. A dump file over `max_bytes` is refused.
    """
    if not 0 < loss_scale < math.inf:
        raise ValueError(f"loss_scale must be positive and finite, but got {loss_scale}.")
    references, lows = dumps.workers(dump_path), dumps.workers(another_dump_path)
    if len(references) != len(lows):
        raise ValueError(
            f"The dumps differ in their number of worker files: {dump_path} has "
            f"{[file.name for file in references]}, and {another_dump_path} has "
            f"{[file.name for file in lows]}."
        )
    sheets = {}
    for reference, low in zip(references, lows, strict=True):
        rows = list(pair_up(dumps.read(reference, max_bytes), dumps.read(low, max_bytes)))
        if not any(row.reference and row.low for row in rows):
            raise ValueError(
                f"{reference} and {low} have no op in common. Dump the same program twice, with "
                "DebugMode.CHECK_ALL."
            )
        sheets[reference.name] = judge(rows, loss_scale)
    write_workbook(output_filename, sheets, loss_scale)
    comparison = tuple(row for rows in sheets.values() for row in rows)
    parts_at = next((index for index, row in enumerate(comparison) if row.verdict), None)
    run = display.record(
        "compare_accuracy", comparison=comparison, parts_at=parts_at, notes=_notes(comparison)
    )
    return display.handle(run)


def _notes(comparison: tuple[Compared, ...]) -> tuple[str, ...]:
    alone = [row.reference or row.low for row in comparison if not (row.reference and row.low)]
    count = sum(1 for checked in alone if checked and not is_added_by_amp(checked))
    if not count:
        return ()
    return (f"Tensors with no counterpart in the other run, apart from casts: {count:,}.",)
