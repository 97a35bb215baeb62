"""The rows of the op tables on the GPU, forward and backward, with nothing left to the host."""

import os
import re

import numpy as np
import pytest

from tests.cuda.comparing import LAYER_ROWS, ROWS, check_row, evaluate, evaluate_on_gpu

# The simulator would take minutes over these. A row whose shape depends on data has to be run.
TOO_LARGE = [
    row
    for row in (LAYER_ROWS if os.environ["NUMBA_ENABLE_CUDASIM"] == "1" else ())
    if not re.search(r"sequence_mask|keys\[:, :, :1\]", row)
]


@pytest.mark.parametrize("row", [row for row in ROWS if row not in TOO_LARGE])
def test_agrees_with_the_cpu(backend, row):
    check_row(row)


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
