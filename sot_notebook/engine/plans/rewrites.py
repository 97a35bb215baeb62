"""Rewrites steps into others that a kernel can fuse, or that do less work.

Softmax, layer norm and cross entropy are spelled out here as elementwise ops and row reductions,
once for both devices. Every rewrite keeps the order of the arithmetic, and so the bits.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sot_notebook.engine.kernels.fusion import LONGEST_ROW
from sot_notebook.engine.kernels.layouts import SHORTEST_ROW
from sot_notebook.engine.ops import labels, normalizing, reductions
from sot_notebook.engine.ops.arithmetic import (
    add,
    div_scale,
    divide,
    multiply,
    scale,
    subtract,
    where,
)
from sot_notebook.engine.ops.creation import full
from sot_notebook.engine.ops.dtypes import bool_, int64
from sot_notebook.engine.ops.logic import not_equal
from sot_notebook.engine.ops.table import Array, Op, Shape
from sot_notebook.engine.ops.unary import exp, log, rsqrt
from sot_notebook.engine.ops.views import Region, embed, reshape
from sot_notebook.engine.plans.steps import Step, Value

_Rewrite: TypeAlias = Callable[..., Value | None]
_REWRITES: dict[Op, _Rewrite] = {}
_MOST_PARTS = 16

# These occur only in plans. On a GPU they are always part of a kernel.
row_max = reductions.max_.named("max")
row_squares = Op(normalizing.row_squares, "reduction")
piece_sums = Op(reductions.piece_sums, "reduction")
sum_pieces = Op(reductions.sum_pieces, "reduction")


def _assemble(*parts: Array, shape: Shape, regions: Sequence[Region]) -> Array:
    result = np.zeros(shape, parts[0].dtype)
    for part, region in zip(parts, regions, strict=True):
        result[region] = part
    result += 0  # As adding the other parts' zeros would, this turns -0.0 into 0.0.
    return result


assemble = Op(_assemble, "gather").named("assemble")


def has_fusable_rows(x: Value, axes: Shape) -> bool:
    """Whether reducing `x` over `axes` is reducing rows that a kernel can hold."""
    is_last = len(x.shape) > 1 and axes in ((len(x.shape) - 1,), (-1,))
    return (
        is_last and x.dtype.is_plain and x.is_dense and SHORTEST_ROW <= x.shape[-1] <= LONGEST_ROW
    )


class Rewriter:
    """Rewrites a plan's steps into ones that fuse or do less work.

    Remembers what it has spelled out, so that a backward plan shares it with the forward one.
    """

    def __init__(self, smallest: float) -> None:
        self._smallest = smallest
        self._known: dict[object, Value] = {}
        self._steps: list[Step] = []
        self.parts: dict[Value, list[tuple[Value, Region]]] = {}
        """For each value that is zero but for some regions, what it holds in each."""

    def fork(self) -> "Rewriter":
        other = Rewriter(self._smallest)
        other._known = dict(self._known)
        return other

    def rewrite(self, steps: Iterable[Step]) -> list[Step]:
        self._steps = []
        for step in steps:
            if step.op is embed and step.attrs["fill"] == 0 and step.route == "cpu":
                self.parts[step.result] = [(step.inputs[0], step.attrs["region"])]
            rewrite = _REWRITES.get(step.op.primitive)
            applies = rewrite and step.inputs[0].size >= self._smallest and step.result.is_dense
            result = rewrite(self, *step.inputs, **step.attrs) if rewrite and applies else None
            if result is None:
                self._steps.append(step)
            else:
                last = self._steps.pop()
                assert last.result is result
                self._steps.append(Step(last.op, last.inputs, last.attrs, step.result, last.route))
                if result in self.parts:
                    self.parts[step.result] = self.parts[result]
        return self._steps

    def last(self, op: Op, result: Value, *inputs: Value, **attrs: Any) -> Value:
        """Add a step. A rewrite ends with this, so that no two tensors come to be one array."""
        self._steps.append(Step(op, inputs, attrs, result, "gpu" if result.on_gpu else "cpu"))
        return result

    def shared(self, op: Op, result: Value, *inputs: Value, **attrs: Any) -> Value:
        """Add a step, unless an equal one has been added before."""
        key = op, inputs, repr(attrs), result.on_gpu
        if key not in self._known:
            self._known[key] = self.last(op, result, *inputs, **attrs)
        return self._known[key]

    def each(self, op: Op, x: Value, *others: Value, **attrs: Any) -> Value:
        """An elementwise step whose result is shaped as `x` is."""
        return self.shared(op, x.dense(), x, *others, **attrs)

    def along_rows(self, op: Op, x: Value) -> Value:
        attrs = {} if op is row_squares else {"axes": (len(x.shape) - 1,), "keepdim": True}
        return self.shared(op, x.dense((*x.shape[:-1], 1)), x, **attrs)


def _rewrites(op: Op) -> Callable[[_Rewrite], _Rewrite]:
    def register(rewrite: _Rewrite) -> _Rewrite:
        _REWRITES[op] = rewrite
        return rewrite

    return register


@_rewrites(add)
def _add_parts(to: Rewriter, x: Value, y: Value) -> Value | None:
    """The gradients of several slices of one tensor, such as q, k and v, go into one array."""
    if x not in to.parts or y not in to.parts or x.shape != y.shape or not x.dtype.is_plain:
        return None
    parts, regions = zip(*to.parts[x], *to.parts[y], strict=True)
    covered = np.zeros(x.shape, np.uint8)
    for region in regions:
        covered[region] += 1
    if covered.max(initial=0) > 1 or len(parts) > _MOST_PARTS:
        return None
    result = to.last(assemble, x.dense(), *parts, shape=x.shape, regions=regions)
    to.parts[result] = to.parts[x] + to.parts[y]
    return result


def _exponentials(to: Rewriter, x: Value) -> tuple[Value, Value, Value]:
    """Each row less its largest element, the exponentials of those, and their sum."""
    shifted = to.each(subtract, x, to.along_rows(row_max, x))
    weights = to.each(exp, shifted)
    return shifted, weights, to.along_rows(reductions.sum_, weights)


@_rewrites(normalizing.softmax)
def _softmax(to: Rewriter, x: Value, axis: int) -> Value | None:
    if not has_fusable_rows(x, (axis,)):
        return None
    _, weights, total = _exponentials(to, x)
    return to.last(divide, x.dense(), weights, total)


@_rewrites(normalizing.masked_softmax)
def _masked_softmax(to: Rewriter, x: Value, keep: Value, axis: int) -> Value | None:
    if not has_fusable_rows(x, (axis,)) or np.broadcast_shapes(x.shape, keep.shape) != x.shape:
        return None
    hidden = to.shared(full, x.dense(()), shape=(), value=-np.inf, dtype=x.dtype)
    return _softmax(to, to.shared(where, x.dense(), keep, x, hidden), axis)


@_rewrites(normalizing.log_softmax)
def _log_softmax(to: Rewriter, x: Value, axis: int) -> Value | None:
    if not has_fusable_rows(x, (axis,)):
        return None
    shifted, _, total = _exponentials(to, x)
    return to.last(subtract, x.dense(), shifted, to.each(log, total))


@_rewrites(labels.cross_entropy_with_softmax)
def _cross_entropy(to: Rewriter, x: Value, classes: Value, ignored: int) -> Value | None:
    logs = _log_softmax(to, x, 1)
    return logs and to.last(labels.nll_loss, x.dense(x.shape[:1]), logs, classes, ignored=ignored)


@_rewrites(labels.cross_entropy_slope)
def _cross_entropy_slope(to: Rewriter, x: Value, classes: Value, ignored: int) -> Value | None:
    if not has_fusable_rows(x, (1,)) or classes.dtype is not int64:
        return None
    rows, width = x.shape
    hot = to.shared(labels.one_hot, x.dense(dtype=bool_), classes, classes=width, ignored=ignored)
    skipped = to.shared(full, classes.dense(()), shape=(), value=ignored, dtype=classes.dtype)
    counts = to.shared(not_equal, x.dense((rows,), bool_), classes, skipped)
    counted = to.shared(reshape, x.dense((rows, 1), bool_), counts, shape=(rows, 1))
    zero = to.shared(full, x.dense(()), shape=(), value=0, dtype=x.dtype)
    _, weights, total = _exponentials(to, x)
    shares = to.each(divide, weights, total)
    slope = to.shared(where, x.dense(), hot, to.each(scale, shares, scale=1.0, bias=-1.0), shares)
    return to.last(where, x.dense(), counted, slope, zero)


def _variance(to: Rewriter, x: Value, epsilon: float, center: bool) -> tuple[Value, Value]:
    """The deviations of each row, and their mean square plus `epsilon`."""
    width = float(x.shape[-1])
    if center:
        mean = to.each(div_scale, to.along_rows(reductions.sum_, x), divisor=width)
        x = to.each(subtract, x, mean)
    square = to.each(div_scale, to.along_rows(row_squares, x), divisor=width)
    return x, to.each(scale, square, scale=1.0, bias=epsilon)


@_rewrites(normalizing.standardize)
def _standardize(to: Rewriter, x: Value, axes: Shape, epsilon: float, center: bool) -> Value | None:
    if not has_fusable_rows(x, axes):
        return None
    deviation, variance = _variance(to, x, epsilon, center)
    return to.last(multiply, x.dense(), deviation, to.each(rsqrt, variance))


@_rewrites(normalizing.inverse_std)
def _inverse_std(to: Rewriter, x: Value, axes: Shape, epsilon: float, center: bool) -> Value | None:
    if not has_fusable_rows(x, axes):
        return None
    _, variance = _variance(to, x, epsilon, center)
    return to.last(rsqrt, variance.dense(), variance)


@_rewrites(reductions.sum_)
def _sum(to: Rewriter, x: Value, axes: Shape, keepdim: bool) -> Value | None:
    is_whole = len(axes) == len(x.shape) and x.size > reductions.PIECE
    if not (is_whole and x.dtype.is_plain and x.is_dense) or x.on_gpu:
        return None
    sums = to.shared(piece_sums, x.dense((-(-x.size // reductions.PIECE),)), x)
    shape = (1,) * len(axes) * keepdim
    return to.last(sum_pieces, x.dense(shape), sums, shape=shape)


@_rewrites(reductions.mean)
def _mean(to: Rewriter, x: Value, axes: Shape, keepdim: bool) -> Value | None:
    if has_fusable_rows(x, axes):
        kept = x.dense(x.shape[:-1] + (1,) * keepdim)
        total = to.shared(reductions.sum_, kept, x, axes=axes, keepdim=keepdim)
        return to.last(div_scale, kept.dense(), total, divisor=float(x.shape[-1]))
    whole = _sum(to, x, axes, keepdim)
    return whole and to.last(div_scale, whole.dense(), whole, divisor=float(x.size))
