"""Runs a fused recipe on the GPU."""

from collections.abc import Sequence

from sot_notebook.engine.kernels.cuda.copies import as_operand
from sot_notebook.engine.kernels.cuda.elementwise import launch, source
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.kernels.scalar import Expression
from sot_notebook.engine.ops.table import QUIET, Array, Shape


class CudaKernel:
    def __init__(self, expression: Expression, layouts: Sequence[Layout]) -> None:
        self.source = ""
        """That of its first launch. Operands with other strides may get other index arithmetic."""
        self._expression, self._layouts = expression, layouts

    def run(
        self, arrays: Sequence[Array], numbers: Sequence[float], shape: Shape, width: int
    ) -> Array:
        arrays_left, numbers_left = map(as_operand, arrays), iter(numbers)
        operands = [
            next(numbers_left) if layout is Layout.NUMBER else next(arrays_left)
            for layout in self._layouts
        ]
        self.source = self.source or source(self._expression, operands)
        return QUIET.copy().run(launch, self._expression, operands)[0]
