"""Every node of real Paddle's gets a line, however its library came to call the op."""

import sys
from importlib import import_module
from types import ModuleType

import pytest

import sot_notebook
from tests.autograd.cells import Cell
from tests.engine import op_table, test_ops
from tests.nn import functional_table, test_layers
from tests.nn.test_functional import runnable

pytestmark = [pytest.mark.paddle, pytest.mark.filterwarnings("ignore")]


def assert_all_are_placed(rows, outputs_of):
    """A pass through a node with no forward line would get a note."""
    paddle = import_module("paddle")
    with sot_notebook.backward_debug(on="paddle", detailed_passes=10**6) as report:
        for row in rows:
            total = test_ops.weighted_total(paddle, outputs_of(paddle, row))
            if total is not None:
                total.backward()
    assert report.notes == ()
    assert report.pass_count > len(rows) / 2


def evaluated(paddle, row):
    return test_ops.evaluate(paddle, runnable(row), "float32")[0]


def test_tensor_ops():
    rows = [row for row in test_ops.DIFFERENTIABLE if row not in test_ops.PADDLE_GRADIENT_DIFFERS]
    assert_all_are_placed(rows, evaluated)


def test_functions(monkeypatch):
    for name in "FLOATS", "OTHERS":
        for key, value in getattr(functional_table, name).items():
            monkeypatch.setitem(getattr(op_table, name), key, value)
    assert_all_are_placed(functional_table.ROWS, evaluated)


def test_built_in_layers():
    def called(paddle, row):
        names = {"layer": test_layers.build(paddle, row), **test_layers.inputs_for(paddle)}
        return test_layers.flattened(eval(f"layer({row.partition(' @ ')[2]})", names))

    assert_all_are_placed(test_layers.ROWS, called)


def test_an_op_that_the_library_imported_is_blamed_in_nested_blocks_and_then_restored():
    common = import_module("paddle.nn.functional.common")
    before = common.sqrt
    faulty = Cell(
        "paddle",
        """
        x = paddle.to_tensor([[0.0, 0.0]], stop_gradient=False)
        F.cosine_similarity(x, x + 1, eps=0).sum().backward()  # <- origin
        """,
    )
    with sot_notebook.backward_debug(on="paddle") as outer:
        inner = faulty.diagnose()
    for report in inner, outer:
        assert (faulty.verdicts(report), report.notes) == ([("nonfinite", "origin", None)], ())
    assert common.sqrt is before


@pytest.mark.parametrize("module", ["paddle.tensor", "paddle.linalg"])
def test_an_op_that_the_user_imported_beforehand_is_seen_and_then_restored(module, monkeypatch):
    notebook = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    faulty = Cell(
        "paddle",
        """
        x = paddle.to_tensor([[1e30, 1e30]], stop_gradient=False)
        product(x, x.T).sum().backward()  # <- origin
        """,
    )
    notebook.product = original = import_module(module).matmul
    vars(notebook).update(faulty.names)
    faulty.names = vars(notebook)
    report = faulty.diagnose()
    assert (faulty.verdicts(report), report.notes) == ([("nonfinite", "origin", None)], ())
    assert notebook.product is original
