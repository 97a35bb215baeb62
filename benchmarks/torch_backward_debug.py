"""What `backward_debug()` adds to a PyTorch training step, beside `detect_anomaly`.

    python -m benchmarks.torch_backward_debug [--rounds N]

Each round times a few steps in each way in turn, in CPU seconds of this process. A figure is the
median over rounds of the ratio to that round's plain steps. The exit status is 1 unless
`backward_debug()` is the cheaper on every model, in its first passes too. Set OMP_NUM_THREADS=1
for steady figures.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from IPython.core.interactiveshell import InteractiveShell

import sot_notebook

Step = Callable[[], None]
WAYS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "plain": nullcontext,
    "detect_anomaly": torch.autograd.detect_anomaly,
    "backward_debug": lambda: sot_notebook.backward_debug(on="torch", detailed_passes=0),
    "first 20 passes": lambda: sot_notebook.backward_debug(on="torch"),
}


def training(model: Any, x: Any) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def mlp() -> Step:
    nn = torch.nn
    layers = nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    return training(nn.Sequential(*layers), torch.randn(64, 128))


def transformer(width: int, tokens: int) -> Step:
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return training(model, torch.randn(8, tokens, width))


def seconds(step: Step, way: str, steps: int) -> float:
    with WAYS[way]():
        step()
        start = time.process_time()
        for _ in range(steps):
            step()
        return (time.process_time() - start) / steps


def compare(title: str, step: Step, steps: int, rounds: int) -> bool:
    times = [{way: seconds(step, way, steps) for way in WAYS} for _ in range(rounds)]
    ratios = {way: statistics.median(t[way] / t["plain"] for t in times) for way in WAYS}
    plain = statistics.median(t["plain"] for t in times)
    figures = "".join(f"{ratios[way]:16.2f}x" for way in list(WAYS)[1:])
    print(f"{title:24}{plain * 1e3:7.1f} ms{figures}")
    return max(ratios["backward_debug"], ratios["first 20 passes"]) < ratios["detect_anomaly"]


def run(rounds: int) -> bool:
    print(f"{'':24}{'plain':>10}" + "".join(f"{way:>17}" for way in list(WAYS)[1:]))
    cheaper = [
        compare("MLP", mlp(), 15, rounds),
        compare("transformer, width 64", transformer(64, 16), 4, rounds),
        compare("transformer, width 256", transformer(256, 32), 2, rounds),
    ]
    return all(cheaper)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    warnings.filterwarnings("ignore", "Anomaly Detection has been enabled")
    # In a cell, where both are used: detect_anomaly formats every frame above the op.
    shell = InteractiveShell.instance(user_ns={"run": run})
    shell.run_cell(f"cheaper = run({rounds})").raise_error()
    return not shell.user_ns["cheaper"]


if __name__ == "__main__":
    sys.exit(main())
