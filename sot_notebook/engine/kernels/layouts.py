"""How a kernel addresses an operand or a result. It sees its work as a matrix of rows."""

import math
from enum import Enum

from sot_notebook.engine.ops.table import Shape

SHORTEST_ROW = 16
"""Vector instructions gain nothing on less."""


class Layout(Enum):
    FULL = "an element for each of the result's"
    ROW = "one row, repeated"
    COLUMN = "an element for each row"
    SINGLE = "one element"
    NUMBER = "a Python number"
    PIECE = "an element for each run of `PIECE` elements"


def layout_of(sizes: Shape, strides: Shape, result: Shape) -> Layout | None:
    """How an operand is read, or None for a transposed or sliced one. Strides count elements."""
    count, along_rows = 1, False
    for position, (size, stride) in enumerate(zip(sizes[::-1], strides[::-1], strict=True)):
        if size > 1 and stride:
            if stride != count:
                return None
            count, along_rows = count * size, along_rows or position == 0
    if count == math.prod(result):
        return Layout.FULL
    if count == 1:
        return Layout.SINGLE
    if result[-1] < SHORTEST_ROW:
        return None
    if along_rows:
        return Layout.ROW if count == result[-1] else None
    return Layout.COLUMN if count == math.prod(result[:-1]) else None
