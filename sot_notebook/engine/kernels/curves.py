"""Gives an op of `ops.curves` a kernel of its own, as its NumPy form takes dozens of passes."""

from sot_notebook.engine.kernels.compiling import Meter, kernel_for
from sot_notebook.engine.kernels.fusion import FusionBuilder, Kernel
from sot_notebook.engine.kernels.layouts import Layout
from sot_notebook.engine.ops.dtypes import float32
from sot_notebook.engine.ops.table import Array, Op


class CurveKernel:
    def __init__(self, op: Op) -> None:
        self._op = op
        self._meter = Meter()
        self._kernel: Kernel | None = None

    def compute(self, x: Array) -> Array:
        """What the op's NumPy form gives, bit for bit."""
        if x.dtype != float32.numpy or not x.flags.c_contiguous or not x.size:
            return self._op.forward(x)
        if self._kernel is None and self._meter.is_hot_after(x.size * self._op.passes):
            builder = FusionBuilder("cpu")
            result = builder.apply(self._op, [builder.input(float32, Layout.FULL)], {}, float32)
            self._kernel = kernel_for(builder.finish((result, Layout.FULL, None)), "cpu")
        if self._kernel is None:
            return self._op.forward(x)
        return self._kernel.run(x.shape, [x.shape], (), x)[0]
