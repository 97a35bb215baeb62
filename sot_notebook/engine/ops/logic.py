"""Elementwise comparisons and logic. None has a derivative."""

import numpy as np

from sot_notebook.engine.ops.table import Array, binary, boolean, elementwise

equal = binary("equal", np.equal, kernel="{x} == {y}", result=boolean)
not_equal = binary("not_equal", np.not_equal, kernel="{x} != {y}", result=boolean)
less_than = binary("less_than", np.less, kernel="{x} < {y}", result=boolean)
less_equal = binary("less_equal", np.less_equal, kernel="{x} <= {y}", result=boolean)
greater_than = binary("greater_than", np.greater, kernel="{x} > {y}", result=boolean)
greater_equal = binary("greater_equal", np.greater_equal, kernel="{x} >= {y}", result=boolean)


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
