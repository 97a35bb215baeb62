"""The comparison as a spreadsheet: Paddle's 19 columns, then the verdict and the source line."""

import io
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from sot_notebook.engine.amp.debugging.verdicts import FLOAT16_MAX, magnitude, nonfinite, scale_of
from sot_notebook.trace.atomic import write_atomically
from sot_notebook.trace.numerics import Checked, Compared

_Cell: TypeAlias = str | float | None

_FIGURES = "dtype", "max_value", "min_value", "mean_value", "num_zero"
_HEADINGS = (
    *("op_type", "tensor_name", "numel", "infinite"),
    *(f"fp32_{figure}" for figure in _FIGURES),
    *(f"fp16_{figure}" for figure in (*_FIGURES, "num_inf", "num_nan")),
    *(f"fp16/fp32_{figure}" for figure in _FIGURES[1:4]),
    *("verdict", "source"),
)
_ROWS_PER_SHEET = 1_048_575


def write_workbook(
    path: str | os.PathLike[str], sheets: Mapping[str, Sequence[Compared]], loss_scale: float
) -> None:
    """One sheet for each worker, or several where Excel could not hold its rows."""
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        bold, red = book.add_format({"bold": True}), book.add_format({"font_color": "#B00020"})
        for name, rows in sheets.items():
            for position, (row, cells) in enumerate(
                zip(rows, _table(rows, loss_scale), strict=True)
            ):
                if position % _ROWS_PER_SHEET == 0:
                    sheet = book.add_worksheet(_sheet_name(name, book.sheetnames))
                    sheet.set_column(0, len(_HEADINGS) - 1, 20)
                    sheet.freeze_panes(1, 1)
                    _write_row(sheet, 0, _HEADINGS, bold)
                _write_row(
                    sheet, position % _ROWS_PER_SHEET + 1, cells, red if row.verdict else None
                )
    write_atomically(path, content.getvalue())


def _sheet_name(name: str, taken: Mapping[str, object]) -> str:
    allowed = re.sub(r"[^\w.-]", "_", name)[:25]
    return f"{allowed} {len(taken) + 1}" if allowed.lower() in map(str.lower, taken) else allowed


def _write_row(sheet: Any, row: int, cells: Sequence[_Cell], style: object) -> None:
    for column, cell in enumerate(cells):
        if isinstance(cell, int | float) and math.isfinite(cell):
            sheet.write_number(row, column, cell, style)
        else:
            # Never write(), which would make a formula or a link of some text.
            sheet.write_string(row, column, "--" if cell is None else str(cell), style)


def _table(rows: Sequence[Compared], loss_scale: float) -> Iterator[list[_Cell]]:
    seen: Counter[tuple[str, str]] = Counter()
    for row in rows:
        sides = [side for side in (row.reference, row.low) if side]
        last = sides[-1]
        infinite = any(nonfinite(side) or magnitude(side) > FLOAT16_MAX for side in sides)
        at = next((side.location for side in reversed(sides) if side.location), None)
        yield [
            *(last.op, f"{last.tensor}#{seen[last.op, last.tensor]}", last.numel, int(infinite)),
            *_figures(row.reference)[:5],
            *_figures(row.low),
            *_ratios(row, scale_of(last, loss_scale)),
            row.verdict,
            f"{at}: {at.line}" if at else None,
        ]
        seen[last.op, last.tensor] += 1


def _figures(side: Checked | None) -> list[_Cell]:
    if side is None:
        return [None] * 7
    return [side.dtype, side.maximum, side.minimum, side.mean, side.zeros, side.infs, side.nans]


def _ratios(row: Compared, scale: float) -> list[_Cell]:
    if not (row.reference and row.low):
        return [None] * 3
    highs, lows = ((side.maximum, side.minimum, side.mean) for side in (row.reference, row.low))
    return [low / scale / high if high else None for high, low in zip(highs, lows, strict=True)]
