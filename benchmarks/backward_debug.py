"""What `backward_debug()` adds to a training step, beside each framework's own checks.

    python -m benchmarks.backward_debug [engine] [paddle] [torch] [--rounds N]

Each round times a few steps in each way in turn, in CPU seconds of this process. A figure is the
median over rounds of the ratio to that round's plain steps. Set OMP_NUM_THREADS=1 for steady ones.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

import sot_notebook
from benchmarks import models
from benchmarks.frameworks import FRAMEWORKS, Action

Way = Callable[[], AbstractContextManager[Any]]
MODELS = {"MLP": (models.mlp, 15), "transformer": (models.transformer, 3)}
"""Each with the number of steps that are timed together."""
UNTIMED = 3
"""With `detailed_passes=0`, the third pass is the first cheap one."""


def seconds(step: Action, way: Way, steps: int) -> float:
    with way():
        for number in range(-UNTIMED, steps):
            if number == 0:
                start = time.process_time()
            step()
        return (time.process_time() - start) / steps


def compare(name: Any, rounds: int) -> None:
    fw = FRAMEWORKS[name]()
    debugging = partial(sot_notebook.backward_debug, on=name)
    ways: list[Way] = [nullcontext, *(partial(debugging, detailed_passes=n) for n in (1000, 0))]
    if name != "engine":
        ways.append(fw.debugging)
    for title, (model, steps) in MODELS.items():
        step = model(fw)
        for _ in range(30):
            step()
        times = [[seconds(step, way, steps) for way in ways] for _ in range(rounds)]
        plain = statistics.median(each[0] for each in times)
        ratios = [statistics.median(t[way] / t[0] for t in times) for way in range(1, len(ways))]
        cells = [f"{ratio:.2f}x" for ratio in ratios] + [""] * (name == "engine")
        print(f"| {name}, {title} | {plain * 1e3:.1f} ms | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="FRAMEWORK", help="default: all installed")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    if unknown := set(options.names) - set(FRAMEWORKS):
        parser.error(f"no such framework: {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore", "Anomaly Detection has been enabled")
    print("| | Plain | In full | Later passes | Its own checks |\n" + "|---" * 5 + "|")
    # In a cell, where they are used: detect_anomaly formats every frame above the op.
    shell = InteractiveShell.instance(user_ns={"compare": compare})
    for name in options.names or ["engine", *filter(find_spec, ("paddle", "torch"))]:
        shell.run_cell(f"compare({name!r}, {options.rounds})").raise_error()


if __name__ == "__main__":
    main()
