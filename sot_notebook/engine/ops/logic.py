"""Elementwise comparisons and logic. None has a derivative."""

import numpy as np

from sot_notebook.engine.ops.table import Array, boolean, elementwise


@elementwise(kernel="{x} == {y}", result=boolean)
def equal(x: Array, y: Array) -> Array:
    return np.equal(x, y)


@elementwise(kernel="{x} != {y}", result=boolean)
def not_equal(x: Array, y: Array) -> Array:
    return np.not_equal(x, y)


@elementwise(kernel="{x} < {y}", result=boolean)
def less_than(x: Array, y: Array) -> Array:
    return np.less(x, y)


@elementwise(kernel="{x} <= {y}", result=boolean)
def less_equal(x: Array, y: Array) -> Array:
    return np.less_equal(x, y)


@elementwise(kernel="{x} > {y}", result=boolean)
def greater_than(x: Array, y: Array) -> Array:
    return np.greater(x, y)


@elementwise(kernel="{x} >= {y}", result=boolean)
def greater_equal(x: Array, y: Array) -> Array:
    return np.greater_equal(x, y)


@elementwise(kernel="math.isnan({x})", result=boolean)
def isnan(x: Array) -> Array:
    return np.isnan(x)


@elementwise(kernel="math.isinf({x})", result=boolean)
def isinf(x: Array) -> Array:
    return np.isinf(x)


@elementwise(kernel="math.isfinite({x})", result=boolean)
def isfinite(x: Array) -> Array:
    return np.isfinite(x)


@elementwise(kernel="{x} & {y}", fuses=False)
def bitwise_and(x: Array, y: Array) -> Array:
    return np.bitwise_and(x, y)


@elementwise(kernel="{x} | {y}", fuses=False)
def bitwise_or(x: Array, y: Array) -> Array:
    return np.bitwise_or(x, y)


@elementwise(kernel="{x} ^ {y}", fuses=False)
def bitwise_xor(x: Array, y: Array) -> Array:
    return np.bitwise_xor(x, y)


@elementwise(kernel="~{x}", fuses=False)
def bitwise_not(x: Array) -> Array:
    return np.invert(x)
