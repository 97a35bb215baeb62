"""Softmax and standardisation."""

from sot_notebook.engine.kernels.cuda.array import DeviceArray
from sot_notebook.engine.kernels.cuda.elementwise import compute
from sot_notebook.engine.kernels.cuda.reductions import mean, peak, total
from sot_notebook.engine.kernels.cuda.table import implements
from sot_notebook.engine.ops.table import Shape


@implements("softmax")
def softmax(x: DeviceArray, *, axis: int) -> DeviceArray:
    weights = compute("math.exp({x} - {top})", x.element, x=x, top=peak(x, (axis,)))
    return compute("{x} / {total}", x.element, x=weights, total=total(weights, axes=(axis,)))


@implements("masked_softmax")
def masked_softmax(x: DeviceArray, keep: DeviceArray, *, axis: int) -> DeviceArray:
    return softmax(compute("{x} if {keep} else -inf", x.element, x=x, keep=keep), axis=axis)


@implements("log_softmax")
def log_softmax(x: DeviceArray, *, axis: int) -> DeviceArray:
    top = peak(x, (axis,))
    summed = total(compute("math.exp({x} - {top})", x.element, x=x, top=top), axes=(axis,))
    return compute("{x} - {top} - math.log({total})", x.element, x=x, top=top, total=summed)


@implements("standardize")
def standardize(x: DeviceArray, *, axes: Shape, epsilon: float, center: bool) -> DeviceArray:
    deviation = _deviation(x, axes, center)
    factor = inverse_std(deviation, axes=axes, epsilon=epsilon, center=False)
    return compute("{x} * {y}", x.element, x=deviation, y=factor)


@implements("inverse_std")
def inverse_std(x: DeviceArray, *, axes: Shape, epsilon: float, center: bool) -> DeviceArray:
    squares = compute("{x} * {x}", x.element, x=_deviation(x, axes, center))
    return compute(
        "1 / math.sqrt({variance} + {epsilon})",
        x.element,
        variance=mean(squares, axes=axes),
        epsilon=float(epsilon),
    )


def _deviation(x: DeviceArray, axes: Shape, center: bool) -> DeviceArray:
    return compute("{x} - {y}", x.element, x=x, y=mean(x, axes=axes)) if center else x
