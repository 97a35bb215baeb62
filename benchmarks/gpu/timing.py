"""Times the engine beside PyTorch, and PyTorch with and without `backward_debug()`.

A time is the median over rounds of wall-clock time, with the GPU waited for at both ends. Compiling
is left out. PyTorch runs eagerly, with TF32 off so that both multiply in float32.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import sot_notebook
import sot_notebook.engine as paddle
from benchmarks import frameworks, models

Call = Callable[[], Any]


@dataclass(frozen=True)
class Side:
    """What differs between the two frameworks."""

    module: Any
    tensor: Callable[[Any], Any]
    wait: Callable[[], None]
    translate: Callable[[Any], Any]
    largest: int = 4096
    """No axis is longer than this."""
    calls: int = 10
    """How many are timed together."""

    def random(self, *shape: int) -> Any:
        shape = tuple(min(size, self.largest) for size in shape)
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
    x, labels = side.random(512, 1024), side.tensor(np.arange(min(512, side.largest)) % 3)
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


def fused_softmax(side: Side) -> Call:
    x = side.random(4096, 1024)
    scaled = side.translate(lambda x: side.module.nn.functional.softmax(x * 0.125, -1))
    return lambda: scaled(x)


def fused_layer_norm(side: Side) -> Call:
    x, row = side.random(4096, 1024), side.random(1024)
    norm = side.module.nn.functional.layer_norm
    residual = side.translate(lambda x, row: norm(x + x, row.shape, row, row))
    return lambda: residual(x, row)


def fused_bias_gelu(side: Side) -> Call:
    x, row = side.random(4096, 4096), side.random(4096)
    activate = side.translate(lambda x, row: side.module.nn.functional.gelu(x + row))
    return lambda: activate(x, row)


WORKLOADS = (
    *(small_add, large_chain, column_sums, softmax, matmul, mlp_gradients),
    *(fused_softmax, fused_layer_norm, fused_bias_gelu),
)


def seconds(side: Side, call: Call) -> float:
    side.wait()
    start = time.perf_counter()
    for _ in range(side.calls):
        call()
    side.wait()
    return (time.perf_counter() - start) / side.calls


def compare(ours: Side, theirs: Side, rounds: int) -> None:
    print(f"{'':16}{'engine, us':>12}{'PyTorch, us':>13}{'ratio':>8}")
    for workload in WORKLOADS:
        mine, peer = workload(ours), workload(theirs)
        mine(), mine()  # The first translates, and the second lowers a plan.
        expected = peer().cpu().numpy()
        np.testing.assert_allclose(mine().numpy(), expected, 1e-3, 1e-4 * abs(expected).max())
        times = [(seconds(ours, mine), seconds(theirs, peer)) for _ in range(rounds)]
        own, other = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
        print(f"{workload.__name__:16}{own:12.0f}{other:13.0f}{own / other:8.2f}")


def compare_debugging(side: Side, device: Any, rounds: int) -> None:
    print(f"{'PyTorch':16}{'plain, us':>12}{'first passes':>14}{'later passes':>14}")
    for model in models.mlp, models.transformer:
        with device:  # Only to build it: inside this block, every call of PyTorch is slower.
            step, times = model(frameworks.torch()), []
        step()
        for _ in range(rounds):
            times.append([seconds(side, step)])
            for options in {}, {"detailed_passes": 0}:
                with sot_notebook.backward_debug(on="torch", **options):
                    step()
                    times[-1].append(seconds(side, step))
        plain, first, later = map(statistics.median, zip(*times, strict=True))
        print(f"{model.__name__:16}{plain * 1e6:12.0f}{first / plain:13.2f}x{later / plain:13.2f}x")
