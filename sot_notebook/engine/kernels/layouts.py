"""The ways in which a kernel can read an operand. It sees its result as a matrix of rows."""

import math
from enum import Enum
from functools import lru_cache

from sot_notebook.engine.ops.table import Shape

_SHORTEST_ROW = 16
"""Vector instructions gain nothing on less."""


class Layout(Enum):
    FULL = "an element for each of the result's"
    ROW = "one row, repeated"
    COLUMN = "an element for each row"
    SINGLE = "one element"
    NUMBER = "a Python number"


@lru_cache(maxsize=1024)
def layout_of(sizes: Shape, strides: Shape, itemsize: int, result: Shape) -> Layout | None:
    """None for a transposed or sliced operand, whose layout NumPy would give the result too."""
    count, along_rows = 1, False
    for position, (size, stride) in enumerate(zip(sizes[::-1], strides[::-1], strict=True)):
        if size > 1 and stride:
            if stride != count * itemsize:
                return None
            count, along_rows = count * size, along_rows or position == 0
    if count == math.prod(result):
        return Layout.FULL
    if count == 1:
        return Layout.SINGLE
    if result[-1] < _SHORTEST_ROW:
        return None
    if along_rows:
        return Layout.ROW if count == result[-1] else None
    return Layout.COLUMN if count == math.prod(result[:-1]) else None
