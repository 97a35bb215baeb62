"""Every row of the op table against real Paddle, finite differences and float64."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import sot_notebook.engine as engine
from sot_notebook.engine.core.observers import Observer, observing
from sot_notebook.engine.ops import (
    arithmetic,
    creation,
    indexing,
    logic,
    matmul,
    ordering,
    reductions,
    unary,
    views,
)
from sot_notebook.engine.ops.table import OPS
from tests.engine.op_table import FLOATS, OTHERS, ROWS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# Where Paddle 3.3.1 is not the oracle for gradients, and why. Finite differences still are.
PADDLE_GRADIENT_DIFFERS = {
    "P.lerp(x, y, unit)": "the weight gets none",
    "P.diag_embed(x, 1)": "it has none",
    "z = x * 1; z[[0, 1], [2, 0]] = v[:2]; z * z": "a sliced value gets uninitialised memory",
    "z = x * 1; z[:, order] = y[:, :2]; z * z": "a sliced value gets uninitialised memory",
}


def floats_in(row):
    return {name: value for name, value in FLOATS.items() if re.search(rf"(?<![\w.]){name}\b", row)}


def evaluate(module, row, dtype, floats=None):
    """The row's outputs, and the leaves that it used."""
    leaves = {
        name: module.to_tensor(value, dtype, stop_gradient=False)
        for name, value in (floats_in(row) if floats is None else floats).items()
    }
    others = {name: module.to_tensor(value) for name, value in OTHERS.items() if name in row}
    scope = {"P": module, **leaves, **others}
    statements, _, expression = row.rpartition("; ")
    exec(statements, scope)
    result = eval(expression, scope)
    return list(result) if isinstance(result, list | tuple) else [result], leaves


def weighted_total(module, tensors):
    """A scalar that depends differently on every element that has a gradient."""
    terms = [
        (t.astype("float64") * module.to_tensor(np.cos(np.arange(t.size)).reshape(t.shape))).sum()
        for t in tensors
        if t is not None and not t.stop_gradient and t.size
    ]
    return sum(terms[1:], terms[0]) if terms else None


def gradients(module, outputs, leaves, **options):
    total = weighted_total(module, outputs)
    if total is None:
        return [None] * len(leaves)
    return module.grad(total, list(leaves.values()), allow_unused=True, **options)


def values(tensor, like=None):
    return np.zeros(like.shape) if tensor is None else tensor.numpy().astype(np.float64)


DIFFERENTIABLE = [row for row in ROWS if floats_in(row)]


@pytest.mark.paddle
@pytest.mark.parametrize("row", ROWS)
def test_agrees_with_paddle(row):
    paddle = import_module("paddle")
    for dtype, tolerance in ("float32", 2e-5), ("float64", 1e-6):
        ours, our_leaves = evaluate(engine, row, dtype)
        theirs, their_leaves = evaluate(paddle, row, dtype)
        for mine, real in zip(ours, theirs, strict=True):
            assert (str(mine.dtype), mine.shape) == (str(real.dtype), list(real.shape))
            np.testing.assert_allclose(values(mine), values(real), tolerance, tolerance)
        if row in PADDLE_GRADIENT_DIFFERS or not our_leaves:
            continue
        for leaf, mine, real in zip(
            our_leaves.values(),
            gradients(engine, ours, our_leaves),
            gradients(paddle, [t for t in theirs if t.is_floating_point()], their_leaves),
            strict=True,
        ):
            assert mine is None or (mine.dtype, mine.shape) == (leaf.dtype, leaf.shape)
            np.testing.assert_allclose(values(mine, leaf), values(real, leaf), tolerance, tolerance)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("row", DIFFERENTIABLE)
def test_gradients_match_finite_differences(row, order):
    def derived(floats):
        outputs, leaves = evaluate(engine, row, "float64", floats)
        if order == 2:
            outputs = gradients(engine, [t * t for t in outputs], leaves, create_graph=True)
        return outputs, leaves

    floats = floats_in(row)
    outputs, leaves = derived(floats)
    step, tolerance = (1e-3, 2e-3) if "float32" in row else (1e-6, 1e-5)
    rng = np.random.default_rng(0)
    for (name, leaf), gradient in zip(
        leaves.items(), gradients(engine, outputs, leaves), strict=True
    ):
        direction = rng.normal(size=leaf.shape)
        ahead, behind = (
            float(weighted_total(engine, derived({**floats, name: floats[name] + move})[0]) or 0)
            for move in (step * direction, -step * direction)
        )
        slope = (values(gradient, leaf) * direction).sum()
        assert slope == pytest.approx((ahead - behind) / (2 * step), tolerance, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 0.01), ("bfloat16", 0.08)])
@pytest.mark.parametrize(
    "row", [row for row in DIFFERENTIABLE if not re.search(r"float\d|e-9", row)]
)
def test_half_precision_follows_float64(row, dtype, tolerance):
    """Paddle's CPU build has few half-precision kernels."""
    rounded = {name: values(engine.to_tensor(x, dtype)) for name, x in floats_in(row).items()}
    low, low_leaves = evaluate(engine, row, dtype, rounded)
    high, high_leaves = evaluate(engine, row, "float64", rounded)
    low += gradients(engine, low, low_leaves)
    high += gradients(engine, high, high_leaves)
    for rough, exact in zip(low, high, strict=True):
        assert (rough is None) == (exact is None)
        if exact is not None:
            assert rough.dtype.name == exact.dtype.name.replace("float64", dtype)
            np.testing.assert_allclose(values(rough), values(exact), tolerance, tolerance)


def graph_ops():
    spaces = vars(engine), vars(engine.linalg), vars(engine.Tensor)
    return {
        name: function
        for space in spaces
        for name, function in space.items()
        if getattr(function, "is_graph_op", False)
    }


def test_every_function_has_a_row():
    here = Path(__file__).parent
    # Draws cannot equal Paddle's, and these others return nothing or need a device.
    text = "\n".join([*ROWS, (here / "test_random.py").read_text()])
    elsewhere = {"clear_grad", "clear_gradient", "cuda", "create_parameter"}
    named = {name for name in graph_ops() if not name.startswith("__")}
    assert {name for name in named if not re.search(rf"\.{name}\(", text)} - elsewhere == set()


def test_every_primitive_and_derivative_is_reached():
    reached = set()

    class Collector(Observer):
        sees_derivatives = True

        def op(self, op, inputs, attrs, output, node):
            reached.add(op.primitive.name)
            for position, edge in enumerate(node.edges if node else ()):
                if edge:
                    reached.add(f"{op.primitive.name}/{op.input_name(position)}")

    with observing(Collector()):
        for row in ROWS:
            gradients(engine, *evaluate(engine, row, "float64"), create_graph=True)
    # The layers' own primitives, such as softmax, are tested with the layers.
    modules = arithmetic, creation, indexing, logic, matmul, ordering, reductions, unary, views
    homes = {module.__name__ for module in modules}
    ops = [
        op
        for op in OPS.values()
        if (isinstance(op.forward, np.ufunc) or op.forward.__module__ in homes)
        and op.family != "random"
    ]
    declared = {op.name for op in ops} | {f"{op.name}/{x}" for op in ops for x in op.derivatives}
    # That one is for large tensors, and is tested with the kernels.
    assert declared - reached == {"bulk_tanh", "bulk_tanh/x"}


@pytest.mark.paddle
def test_names_and_positional_parameters_are_paddles():
    paddle = import_module("paddle")
    assert [name for name in engine.__all__ if not hasattr(paddle, name)] == []

    def positional(function):
        parameters = inspect.signature(function).parameters.values()
        return [
            (p.name, p.default)
            for p in parameters
            if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "name"
        ]

    differing = {
        name
        for name in graph_ops().keys() & engine.__all__
        if inspect.isfunction(theirs := getattr(paddle, name))
        and (mine := positional(getattr(engine, name))) != positional(theirs)[: len(mine)]
    }
    # In spelling only: `input` for `x`, `[1]` for `(1,)`, and None for True.
    assert differing == {"trunc", "randint", "var"}
