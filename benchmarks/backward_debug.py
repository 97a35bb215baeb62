"""What `backward_debug()` adds to a training step, beside PyTorch's `detect_anomaly`.

    python -m benchmarks.backward_debug [--rounds N]

Each round times a few plain steps and then as many debugged ones, in CPU seconds of this process.
The figure is the median over rounds of their ratio. Set OMP_NUM_THREADS=1 for steady figures.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

import numpy as np

import sot_notebook
import sot_notebook.engine as paddle

LIMIT = 1.5
STEPS = 20
Step = Callable[[], None]


def mlp_step(
    nn: Any, tensor: Callable[[Any], Any], sgd: Callable[[Any], tuple[Step, Step]]
) -> Step:
    rng = np.random.default_rng(0)
    x, y = tensor(rng.standard_normal((64, 128), np.float32)), tensor(rng.integers(0, 10, 64))
    layers = nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    model = nn.Sequential(*layers)
    update, clear = sgd(model.parameters())

    def step() -> None:
        nn.functional.cross_entropy(model(x), y).backward()
        update()
        clear()

    return step


def engine_step() -> Step:
    def sgd(parameters: Any) -> tuple[Step, Step]:
        optimizer = paddle.optimizer.SGD(1e-3, parameters=parameters)
        return optimizer.step, optimizer.clear_grad

    return mlp_step(paddle.nn, paddle.to_tensor, sgd)


def torch_step(torch: Any) -> Step:
    def sgd(parameters: Any) -> tuple[Step, Step]:
        optimizer = torch.optim.SGD(parameters, lr=1e-3)
        return optimizer.step, optimizer.zero_grad

    return mlp_step(torch.nn, torch.tensor, sgd)


def seconds(step: Step) -> float:
    step()
    start = time.process_time()
    for _ in range(STEPS):
        step()
    return (time.process_time() - start) / STEPS


def slowdown(
    title: str, step: Step, debugging: Callable[[], AbstractContextManager[Any]], rounds: int
) -> float:
    plain, debugged = [], []
    for _ in range(rounds):
        plain.append(seconds(step))
        with debugging():
            debugged.append(seconds(step))
    ratio = statistics.median(slow / fast for slow, fast in zip(debugged, plain, strict=True))
    print(f"{title:44}{statistics.median(plain) * 1e6:8.0f} us plain  {ratio:5.2f}x")
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=25)
    rounds = parser.parse_args().rounds

    def debugging(detailed_passes: int) -> Callable[[], AbstractContextManager[Any]]:
        return lambda: sot_notebook.backward_debug(on="engine", detailed_passes=detailed_passes)

    step = engine_step()
    steady = slowdown("engine, backward_debug", step, debugging(0), rounds)
    slowdown("engine, backward_debug with full statistics", step, debugging(STEPS + 1), rounds)
    if find_spec("torch"):
        import torch

        warnings.filterwarnings("ignore", "Anomaly Detection has been enabled")
        slowdown(
            "PyTorch, detect_anomaly", torch_step(torch), torch.autograd.detect_anomaly, rounds
        )
    else:
        print("PyTorch is not installed, so there is no peer to compare with.")
    return steady > LIMIT


if __name__ == "__main__":
    sys.exit(main())
