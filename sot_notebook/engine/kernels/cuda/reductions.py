"""The ops that collapse axes."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from sot_notebook.engine.kernels.cuda import folding
from sot_notebook.engine.kernels.cuda.array import DeviceArray
from sot_notebook.engine.kernels.cuda.copies import converted
from sot_notebook.engine.kernels.cuda.creation import positions
from sot_notebook.engine.kernels.cuda.elementwise import compute
from sot_notebook.engine.kernels.cuda.folding import Combine, fold_axes
from sot_notebook.engine.kernels.cuda.table import implements
from sot_notebook.engine.ops.dtypes import int64
from sot_notebook.engine.ops.table import Shape


def _shaped(reduced: DeviceArray, axes: Sequence[int], keepdim: bool) -> DeviceArray:
    if keepdim:
        return reduced
    return reduced.permuted([axis for axis in range(reduced.ndim) if axis not in axes])


@implements("sum")
def total(x: DeviceArray, *, axes: Shape, keepdim: bool = True) -> DeviceArray:
    return _shaped(fold_axes(x, axes, folding.add, 0), axes, keepdim)


@implements("mean")
def mean(x: DeviceArray, *, axes: Shape, keepdim: bool = True) -> DeviceArray:
    count = float(math.prod([x.shape[axis] for axis in axes]))
    summed = total(x, axes=axes, keepdim=keepdim)
    return compute("{total} / {count}", x.element, total=summed, count=count)


@implements("prod")
def prod(x: DeviceArray, *, axes: Shape, keepdim: bool) -> DeviceArray:
    return _shaped(converted(fold_axes(x, axes, folding.multiply, 1), x.element), axes, keepdim)


def _extreme(combine: Combine, x: DeviceArray, *, axes: Shape, keepdim: bool = True) -> DeviceArray:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError("an axis of size 0 has no largest or smallest element")
    integers = np.iinfo(np.int64)
    lowest, highest = (
        (-math.inf, math.inf) if x.element.is_floating else (integers.min, integers.max)
    )
    found = fold_axes(x, axes, combine, lowest if combine is folding.maximum else highest)
    return _shaped(converted(found, x.element), axes, keepdim)


def _position(combine: Combine, x: DeviceArray, *, axis: int, keepdim: bool) -> DeviceArray:
    """Of the first NaN, or else of the first extreme."""
    candidates = compute(
        "{position} if {x} == {best} or {x} != {x} else {length}",
        int64,
        position=positions(x, axis),
        x=x,
        best=_extreme(combine, x, axes=(axis,)),
        length=x.shape[axis],
    )
    return _extreme(folding.minimum, candidates, axes=(axis,), keepdim=keepdim)


implements("max")(partial(_extreme, folding.maximum))
implements("min")(partial(_extreme, folding.minimum))
implements("argmax")(partial(_position, folding.maximum))
implements("argmin")(partial(_position, folding.minimum))


@implements("first_max")
def first_max(x: DeviceArray, *, axis: int) -> DeviceArray:
    return _extreme(folding.maximum, x, axes=(axis,))


def peak(x: DeviceArray, axes: Shape) -> DeviceArray:
    """The maximum of floats, which is -Inf where there are none."""
    return fold_axes(x, axes, folding.maximum, -math.inf)


@implements("logsumexp")
def logsumexp(x: DeviceArray, *, axes: Shape, keepdim: bool) -> DeviceArray:
    shift = compute("{peak} if math.isfinite({peak}) else 0", x.element, peak=peak(x, axes))
    weights = total(compute("math.exp({x} - {shift})", x.element, x=x, shift=shift), axes=axes)
    result = compute("math.log({weights}) + {shift}", x.element, weights=weights, shift=shift)
    return _shaped(result, axes, keepdim)


@implements("p_norm")
def p_norm(x: DeviceArray, *, axes: Shape, keepdim: bool, p: float) -> DeviceArray:
    power, root = ("{x} * {x}", "math.sqrt({x})") if p == 2 else ("abs({x}) ** {p}", "{x} ** {p}")
    powers = total(compute(power, x.element, x=x, p=float(p)), axes=axes, keepdim=keepdim)
    return compute(root, x.element, x=powers, p=1 / p)
