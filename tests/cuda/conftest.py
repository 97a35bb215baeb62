"""These run in numba's simulator, or on a real GPU when NUMBA_ENABLE_CUDASIM is 0."""

import sys
import threading
import time
import warnings

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.core import devices


@pytest.fixture
def full_size_blocks():
    """Ask for this to keep the block sizes of a real GPU in the simulator."""


@pytest.fixture
def backend(request, monkeypatch):
    cuda = devices.backend()
    with warnings.catch_warnings():
        if cuda.runtime.SIMULATED:
            # Its threads compute with NumPy, which warns of each NaN and Inf.
            warnings.simplefilter("ignore", RuntimeWarning)
            steady_simulator(monkeypatch)
            if "full_size_blocks" not in request.fixturenames:
                # Small blocks are quicker, and make small arrays take the paths of large ones.
                monkeypatch.setattr(cuda.runtime, "THREADS", 4)
                monkeypatch.setattr(cuda.runtime, "BLOCKS", 8)
        yield cuda
    paddle.set_device("cpu")


def steady_simulator(monkeypatch):
    from numba.cuda.simulator.kernel import BlockThread
    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    def shared_array(self, shape, dtype):
        # numba's looks and then allocates, so two threads can end up with an array each.
        line = sys._getframe(1).f_lineno
        return self._allocations.setdefault(line, np.full(shape, 77, dtype))

    def is_alive(self):
        # The scheduler polls this in a loop that would otherwise starve the threads it waits for.
        time.sleep(0)
        return threading.Thread.is_alive(self)

    monkeypatch.setattr(FakeCUDAShared, "array", shared_array)
    monkeypatch.setattr(BlockThread, "is_alive", is_alive)
