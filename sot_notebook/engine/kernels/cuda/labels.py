"""Ops that take class labels or token ids."""

from sot_notebook.engine.kernels.cuda.array import DeviceArray
from sot_notebook.engine.kernels.cuda.creation import arange, positions
from sot_notebook.engine.kernels.cuda.elementwise import compute
from sot_notebook.engine.kernels.cuda.indexing import first_outside, take
from sot_notebook.engine.kernels.cuda.normalizing import log_softmax, softmax
from sot_notebook.engine.kernels.cuda.table import implements
from sot_notebook.engine.kernels.cuda.views import select
from sot_notebook.engine.ops.dtypes import bool_, int64


@implements("embedding")
def embedding(weight: DeviceArray, ids: DeviceArray) -> DeviceArray:
    return take(weight, [_checked(ids, weight.shape[0], None)], 0)


@implements("one_hot")
def one_hot(labels: DeviceArray, *, classes: int, ignored: int | None) -> DeviceArray:
    _checked(labels, classes, ignored)
    return compute(
        "{label} == {column} and {label} != {ignored}",
        bool_,
        label=_column(labels),
        column=arange(start=0, step=1, count=classes, dtype=int64),
        ignored=-1 if ignored is None else ignored,
    )


@implements("nll_loss")
def nll_loss(x: DeviceArray, labels: DeviceArray, *, ignored: int) -> DeviceArray:
    rows = arange(start=0, step=1, count=x.shape[0], dtype=int64)
    picked = take(x, [rows, _checked(labels, x.shape[1], ignored)], 0)
    return compute(
        "0 if {label} == {ignored} else -{x}", x.element, label=labels, ignored=ignored, x=picked
    )


@implements("cross_entropy_with_softmax")
def cross_entropy(x: DeviceArray, labels: DeviceArray, *, ignored: int) -> DeviceArray:
    return nll_loss(log_softmax(x, axis=1), labels, ignored=ignored)


@implements("cross_entropy_slope")
def cross_entropy_slope(x: DeviceArray, labels: DeviceArray, *, ignored: int) -> DeviceArray:
    return compute(
        "0 if {label} == {ignored} else {p} - 1 if {label} == {column} else {p}",
        x.element,
        label=_column(labels),
        ignored=ignored,
        p=softmax(x, axis=1),
        column=positions(x, 1),
    )


def _column(labels: DeviceArray) -> DeviceArray:
    return select(labels, region=(..., None))


def _checked(labels: DeviceArray, count: int, ignored: int | None) -> DeviceArray:
    """The labels, with 0 for the ignored one."""
    if labels.element.kind != "integer":
        raise TypeError(f"labels and ids must be integers, not {labels.element.name}")
    if ignored is not None:
        labels = compute("0 if {x} == {ignored} else {x}", int64, x=labels, ignored=ignored)
    if (bad := first_outside(labels, 0, count)) is not None:
        raise IndexError(f"{bad} is not between 0 and {count - 1}")
    return labels
