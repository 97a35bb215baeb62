"""The rows of the op tables on the GPU, forward and backward, with nothing left to the host."""

import os
import re

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.core.observers import Observer, observing
from tests.engine import op_table
from tests.nn import functional_table

FLOATS = op_table.FLOATS | functional_table.FLOATS
OTHERS = op_table.OTHERS | functional_table.OTHERS
LAYER_ROWS = functional_table.ROWS + functional_table.WITHOUT_A_CPU_KERNEL_IN_PADDLE
# As in Paddle, a shape is kept on the host.
ROWS = [row for row in op_table.ROWS + LAYER_ROWS if not re.search(r"cpu\(|P\.shape|numel", row)]
# The simulator would take minutes over these. A row whose shape depends on data has to be run.
TOO_LARGE = [
    row
    for row in (LAYER_ROWS if os.environ["NUMBA_ENABLE_CUDASIM"] == "1" else ())
    if not re.search(r"sequence_mask|keys\[:, :, :1\]", row)
]


class HostOps(Observer):
    """Those that gave more than a lone number on the host."""

    sees_derivatives = True

    def __init__(self):
        self.names = []

    def op(self, op, inputs, attrs, output, node):
        if output.place.is_cpu_place() and output.ndim:
            self.names.append(op.name)


def evaluate(row, place):
    """The outputs, then the gradients. Only a row that makes tensors itself changes the default."""
    used = set(re.findall(r"(?<![\w.])\w+", row))
    leaves = {
        name: paddle.to_tensor(FLOATS[name], "float32", place, stop_gradient=False)
        for name in sorted(used & set(FLOATS))
    }
    others = {name: paddle.to_tensor(OTHERS[name], place=place) for name in used & set(OTHERS)}
    creates = re.search(r"P\.(to_tensor|full|zeros|ones|empty|arange|linspace|eye)\(", row)
    paddle.set_device(place if creates else "cpu")
    scope = {"P": paddle, "F": paddle.nn.functional, **leaves, **others}
    statements, _, expression = row.rpartition("; ")
    exec(statements, scope)
    result = eval(expression, scope)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    roots = [output for output in outputs if not output.stop_gradient]
    seeds = [
        paddle.to_tensor(np.cos(np.arange(root.size)).reshape(root.shape), root.dtype, place)
        for root in roots
    ]
    gradients = paddle.grad(roots, [*leaves.values()], seeds, allow_unused=True) if roots else []
    return [*outputs, *(gradient for gradient in gradients if gradient is not None)]


def evaluate_on_gpu(row):
    with observing(HostOps()) as on_host:
        results = evaluate(row, "gpu")
    assert on_host.names == []
    assert all(result.place.is_gpu_place() for result in results)
    return results


@pytest.mark.parametrize("row", [row for row in ROWS if row not in TOO_LARGE])
def test_agrees_with_the_cpu(backend, row):
    for found, expected in zip(evaluate_on_gpu(row), evaluate(row, "cpu"), strict=True):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-4, 1e-5)


@pytest.mark.parametrize("row", TOO_LARGE)
def test_stays_on_the_gpu(backend, monkeypatch, row):
    """No kernel runs, and what one would have written reads as zeros."""

    def zeros(buffer, count, dtype):
        buffer.data = backend.memory.cuda.to_device(
            np.zeros(count, backend.memory.stored_as(dtype))
        )

    monkeypatch.setattr(backend.runtime.Kernel, "launch", lambda *arguments: None)
    monkeypatch.setattr(backend.memory.Buffer, "__init__", zeros)
    found, expected = evaluate_on_gpu(row), evaluate(row, "cpu")
    assert [(t.dtype, t.shape) for t in found] == [(t.dtype, t.shape) for t in expected]
