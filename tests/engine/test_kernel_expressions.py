"""An elementwise op's kernel expression says the same as its NumPy form."""

import itertools
import math

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.ops import arithmetic, logic, unary, views
from sot_notebook.engine.ops.table import Op

ELEMENTWISE = {
    op.name: op
    for module in (arithmetic, logic, unary, views)
    for op in vars(module).values()
    if isinstance(op, Op) and op.family == "elementwise"
}
ATTRIBUTES = {
    "scale": 1.5,
    "bias": -2.0,
    "divisor": 3.0,
    "exponent": 3.0,
    "low": -1.0,
    "high": 0.5,
    "dtype": paddle.float64,
    "shape": (),
}
FLOATS = np.array([-2.5, -0.5, 0.0, 0.3, 1.0, 1.5, math.inf, -math.inf, math.nan])
INTEGERS = np.array([-6, 0, 5])


@pytest.mark.parametrize("op", ELEMENTWISE.values(), ids=ELEMENTWISE)
def test_expression_matches_numpy_form(op):
    attrs = {name: ATTRIBUTES[name] for name in op.attributes}
    expression = op.kernel.format(**{name: name for name in op.inputs + op.attributes})
    samples = INTEGERS if op.name.startswith("bitwise") else FLOATS
    for point in itertools.product(samples, repeat=len(op.inputs)):
        scope = {"math": math, "np": np, **attrs, **dict(zip(op.inputs, point, strict=True))}
        with np.errstate(all="ignore"):
            expected = op.forward(*map(np.asarray, point), **attrs)
            try:
                actual = eval(expression, scope)
            except (ValueError, ZeroDivisionError):
                # Python raises where compiled code gives NaN or Inf.
                assert not np.isfinite(expected), point
                continue
        np.testing.assert_allclose(float(actual), float(expected), 1e-12, err_msg=str(point))


def test_float32_erf_is_accurate_over_its_whole_range():
    x = np.concatenate([np.linspace(-6, 6, 20_001), np.geomspace(1e-30, 1e30, 200)]).astype("f")
    exact = [math.erf(value) for value in x.tolist()]
    np.testing.assert_allclose(paddle.erf(paddle.to_tensor(x)).numpy(), exact, rtol=4e-7)
