"""`nn.functional` against real Paddle, finite differences and float64, by the op table's checks."""

import re

import pytest

from sot_notebook.engine.nn import functional
from tests.engine import op_table, test_ops
from tests.nn import functional_table as table

EVERY_ROW = table.ROWS + table.WITHOUT_A_CPU_KERNEL_IN_PADDLE


@pytest.fixture(autouse=True)
def _inputs(monkeypatch):
    for ours, theirs in (table.FLOATS, op_table.FLOATS), (table.OTHERS, op_table.OTHERS):
        for name, value in ours.items():
            monkeypatch.setitem(theirs, name, value)


def runnable(row):
    return row.replace("F.", "P.nn.functional.")


@pytest.mark.paddle
@pytest.mark.parametrize("row", table.ROWS)
def test_agrees_with_paddle(row):
    test_ops.test_agrees_with_paddle(runnable(row))


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    "row", [row for row in EVERY_ROW if not re.search("one_hot|_mask[(]", row)]
)
def test_gradients_match_finite_differences(row, order):
    # Labels and class weights are detached only because Paddle gives them no gradient.
    test_ops.test_gradients_match_finite_differences(runnable(row.replace(".detach()", "")), order)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.02), ("bfloat16", 0.15)])
@pytest.mark.parametrize("row", [row for row in EVERY_ROW if "float" not in row])
def test_half_precision_follows_float64(row, dtype, tolerance):
    test_ops.test_half_precision_follows_float64(runnable(row), dtype, tolerance)


@pytest.mark.parametrize("name", functional.__all__)
def test_is_a_graph_op_with_a_row(name):
    assert getattr(functional, name).is_graph_op
    assert any(f"F.{name}(" in row for row in EVERY_ROW)
