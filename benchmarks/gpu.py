"""The GPU tests, and then the engine beside PyTorch, on a real GPU.

    python -m benchmarks.gpu [--no-tests] [--rounds N]

It needs numpy, ml_dtypes, numba, numba-cuda, torch and pytest, and runs from a checkout. A time is
the median over rounds of wall-clock time, with the GPU waited for at both ends. Compiling is left
out. PyTorch runs eagerly, with TF32 off so that both multiply in float32.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import sot_notebook.engine as paddle
from sot_notebook.engine.core.devices import backend

CALLS = 10
Call = Callable[[], Any]


@dataclass(frozen=True)
class Side:
    """What differs between the two frameworks."""

    module: Any
    tensor: Callable[[Any], Any]
    wait: Callable[[], None]

    def random(self, *shape: int) -> Any:
        return self.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def small_add(side: Side) -> Call:
    x = side.random(16)
    return lambda: x + x


def large_chain(side: Side) -> Call:
    x, y = side.random(4096, 4096), side.random(4096)
    return lambda: (x * y).tanh() + x


def column_sums(side: Side) -> Call:
    x = side.random(4096, 4096)
    return lambda: x.sum(0)


def softmax(side: Side) -> Call:
    x = side.random(4096, 1024)
    return lambda: side.module.nn.functional.softmax(x, -1)


def matmul(side: Side) -> Call:
    x = side.random(2048, 2048)
    return lambda: x @ x


def mlp_gradients(side: Side) -> Call:
    functional = side.module.nn.functional
    x, labels = side.random(512, 1024), side.tensor(np.arange(512) % 10)
    weights = [side.random(1024, 1024) / 32, side.random(1024, 10) / 32]
    for weight in weights:
        if side.module is paddle:
            weight.stop_gradient = False
        else:
            weight.requires_grad_()

    def call() -> Any:
        loss = functional.cross_entropy((x @ weights[0]).tanh() @ weights[1], labels)
        return side.module.autograd.grad(loss, weights)[0]

    return call


WORKLOADS = small_add, large_chain, column_sums, softmax, matmul, mlp_gradients


def seconds(side: Side, call: Call) -> float:
    side.wait()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    side.wait()
    return (time.perf_counter() - start) / CALLS


def compare(ours: Side, theirs: Side, rounds: int) -> None:
    print(f"{'':16}{'engine, us':>12}{'PyTorch, us':>13}{'ratio':>8}")
    for workload in WORKLOADS:
        mine, peer = workload(ours), workload(theirs)
        expected = peer().cpu().numpy()
        np.testing.assert_allclose(mine().numpy(), expected, 1e-3, 1e-4 * abs(expected).max())
        times = [(seconds(ours, mine), seconds(theirs, peer)) for _ in range(rounds)]
        own, other = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
        print(f"{workload.__name__:16}{own:12.0f}{other:13.0f}{own / other:8.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    os.environ["NUMBA_ENABLE_CUDASIM"] = "0"
    try:
        paddle.set_device("gpu")
    except RuntimeError as error:
        sys.exit(str(error))
    import torch

    if not torch.cuda.is_available():
        sys.exit("This PyTorch cannot use the GPU, so there is no peer to compare with.")
    tests = [sys.executable, "-m", "pytest", "-q", "tests/cuda"]
    failed = not options.no_tests and subprocess.call(tests, cwd=Path(__file__).parents[1]) != 0
    torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    compare(
        Side(paddle, paddle.to_tensor, backend().synchronize),
        Side(torch, lambda data: torch.tensor(data, device="cuda"), torch.cuda.synchronize),
        options.rounds,
    )
    return failed


if __name__ == "__main__":
    sys.exit(main())
