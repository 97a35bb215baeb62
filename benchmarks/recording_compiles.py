"""What recording adds to a compile on real Paddle and PyTorch.

    python -m benchmarks.recording_compiles [paddle] [torch] [--rounds N]

Each round compiles from an empty cache twice, once recorded and once not, in alternating order.
Times are CPU seconds of this process, and the recorded one includes building the trace. PyTorch
uses the `eager` backend, the worst case: Inductor would add the same time to both sides.
"""

import argparse
import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal

import sot_notebook
from sot_notebook.producers.table import PRODUCERS

LIMIT = 1.3
Name = Literal["paddle", "torch"]
Workload = tuple[str, Callable[[], object]]


def paddle_workloads() -> Iterator[Workload]:
    import paddle

    def compiled(model: Any, *inputs: Any) -> Callable[[], object]:
        # Paddle starts translating only in the user's own files.
        fast = paddle.jit.to_static(lambda model, x: model(x).sum())
        return lambda: [fast(model, x) for x in inputs]

    images = [paddle.ones([batch, 3, 32, 32]) for batch in (2, 3)]
    yield "ResNet-18", compiled(paddle.vision.models.resnet18(), images[0])
    yield "ResNet-18 and a recompile", compiled(paddle.vision.models.resnet18(), *images)


def torch_workloads() -> Iterator[Workload]:
    import torch

    def compiled(*inputs: Any) -> Callable[[], object]:
        layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, num_layers=4)
        fast = torch.compile(lambda x: model(x).sum(), backend="eager")
        return lambda: [fast(x) for x in inputs]

    tokens = [torch.ones(2, length, 64) for length in (8, 12)]
    yield "Transformer, 4 layers", compiled(tokens[0])
    yield "Transformer and a recompile", compiled(*tokens)


def cpu_seconds(name: Name, run: Callable[[], object], recorded: bool) -> float:
    PRODUCERS[name].forget()
    gc.collect()
    start = time.process_time()
    if not recorded:
        run()
        return time.process_time() - start
    with sot_notebook.record(on=name) as trace:
        run()
    seconds = time.process_time() - start
    if not trace.graphs or not trace.steps:
        raise RuntimeError(f"nothing was recorded:\n{trace}")
    return seconds


def compare(name: Name, workload: Workload, rounds: int) -> float:
    title, run = workload
    cpu_seconds(name, run, recorded=True)  # The first compile also imports.
    times: dict[bool, list[float]] = {False: [], True: []}
    for number in range(rounds):
        for recorded in (False, True) if number % 2 else (True, False):
            times[recorded].append(cpu_seconds(name, run, recorded))
    plain, observed = (statistics.median(times[recorded]) for recorded in (False, True))
    # The two halves of a round meet the same load, so their ratio is steadier than either.
    ratio = statistics.median(on / off for on, off in zip(times[True], times[False], strict=True))
    print(f"{name:8}{title:30}{plain:8.2f} s{observed:9.2f} s{ratio:8.2f}")
    return ratio


def main() -> int:
    workloads: dict[Name, Callable[[], Iterator[Workload]]] = {
        "paddle": paddle_workloads,
        "torch": torch_workloads,
    }
    parser = argparse.ArgumentParser(description="What recording adds to a compile.")
    parser.add_argument("frameworks", nargs="*", metavar="{paddle,torch}")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if unknown := set(options.frameworks) - set(workloads):
        parser.error(f"unknown framework: {', '.join(sorted(unknown))}")
    print(f"{'':38}{'plain':>10}{'recorded':>11}{'ratio':>8}")
    ratios = [
        compare(name, workload, options.rounds)
        for name in options.frameworks or workloads
        for workload in workloads[name]()
    ]
    return int(max(ratios) >= LIMIT)


if __name__ == "__main__":
    sys.exit(main())
