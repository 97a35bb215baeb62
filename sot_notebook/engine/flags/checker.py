"""Looks for NaN and Inf in what each op and node produces, and prints Paddle's lines about it."""

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from sot_notebook.engine.core.devices import GPU, backend
from sot_notebook.engine.core.nodes import Gradients, GradNode, OpNode
from sot_notebook.engine.core.observers import Observer
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.table import Op
from sot_notebook.support.frames import RawStack, capture
from sot_notebook.trace.numerics import DTYPE_TAGS, Checked
from sot_notebook.trace.stacks import resolve, user_line

_FLOAT16_MAX = 65504.0
_Figures: TypeAlias = tuple[int, int, int, float, float, float]
"""From `nans` to `mean`, in the order of `Checked`."""


def measure(tensor: Tensor, op: str, name: str) -> Checked:
    """The figures of a floating tensor. A NaN anywhere makes the extremes and the mean NaN."""
    figures = _figures_on_gpu if tensor.place is GPU and tensor.size else _figures
    tag = DTYPE_TAGS[tensor.dtype.name]
    return Checked(op, name, tag, tensor.size, *figures(tensor), device=tensor.place.device)


def _figures_on_gpu(tensor: Tensor) -> _Figures:
    found = backend().summarize(tensor._array)
    mean = found.total / tensor.size
    return found.nans, found.infs, found.zeros, found.maximum, found.minimum, mean


def _figures(tensor: Tensor) -> _Figures:
    values = tensor._read().astype(np.float32) if tensor.dtype.is_half else tensor._read()
    with np.errstate(all="ignore"):
        figures = (
            (values.max(), values.min(), values.mean(dtype=float)) if values.size else (0, 0, 0)
        )
    maximum, minimum, mean = map(float, figures)
    finite = math.isfinite(maximum) and math.isfinite(minimum)
    nans, infs = (0, 0) if finite else (int(np.isnan(values).sum()), int(np.isinf(values).sum()))
    return nans, infs, tensor.size - int(np.count_nonzero(values)), maximum, minimum, mean


def precision_line(checked: Checked) -> str:
    bad = checked.nans or checked.infs
    counts = f"num_nan={checked.nans}, num_inf={checked.infs}, " if bad else ""
    return (
        f"[PRECISION] {'[ERROR] ' if bad else ''}in {_subject(checked)}, numel={checked.numel}, "
        f"{counts}num_zero={checked.zeros}, max={checked.maximum:e}, min={checked.minimum:e}, "
        f"mean={checked.mean:e}"
    )


def is_reported(checked: Checked, level: int) -> bool:
    """Levels 0 and 1 report NaN and Inf; 2 adds float32 values beyond float16; 3 reports all."""
    if checked.nans or checked.infs or level >= 3:
        return True
    overflows = max(checked.maximum, -checked.minimum) > _FLOAT16_MAX
    return level == 2 and checked.dtype == "fp32" and overflows


def nonfinite_error(checked: Checked, stack: RawStack) -> RuntimeError:
    location = user_line(resolve(stack))
    return RuntimeError(
        f"There are NAN or INF (num_nan={checked.nans}, num_inf={checked.infs}, "
        f"num_zero={checked.zeros}) in {_subject(checked)}"
        + (f", from {location}: {location.line}" if location else "")
    )


def _subject(checked: Checked) -> str:
    where = f"device={checked.device}, op={checked.op}"
    return f"[{where}, tensor={checked.tensor}, dtype={checked.dtype}]"


def backward_name(node: GradNode) -> str:
    """What Paddle calls a node's kernel: `sqrt_grad`."""
    return f"{node.op.name}_grad" if isinstance(node, OpNode) else node.name()


class Checker(Observer):
    """`FLAGS_check_nan_inf`. At level 0 a NaN or Inf is also an error."""

    def __init__(self, level: int = 0) -> None:
        self.level = level

    def op(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        output: Tensor,
        node: GradNode | None,
    ) -> None:
        # A number that became a tensor only to be an operand was not produced by anything.
        is_operand = op.name == "full" and output.ndim == 0
        if output.dtype.is_floating and not is_operand:
            self.check(
                output, op.name, output.name, node.stack if node else capture(sys._getframe())
            )

    def node_finished(self, node: GradNode, received: Gradients, produced: Gradients) -> None:
        for gradient in produced:
            if gradient is not None and gradient.dtype.is_floating:
                self.check(gradient, backward_name(node), gradient.name, node.stack)

    def check(self, tensor: Tensor, op: str, name: str, stack: RawStack) -> None:
        """`stack` is the forward stack, for a gradient too."""
        checked = measure(tensor, op, name)
        if is_reported(checked, self.level):
            print(precision_line(checked))
            if self.level == 0:
                raise nonfinite_error(checked, stack)
