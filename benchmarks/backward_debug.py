"""What `backward_debug()` adds to a training step, beside each framework's own checks.

    python -m benchmarks.backward_debug [engine] [paddle] [torch] [--rounds N]

Each round times some steps in each way in turn, in CPU seconds of this process. A figure is the
median over rounds of the ratio to that round's plain steps. Set OMP_NUM_THREADS=1 for steady ones.
"""

import warnings
from functools import partial
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

import sot_notebook
from benchmarks import models
from benchmarks.frameworks import FRAMEWORKS
from benchmarks.step_cost import Way, frameworks_and_rounds, slowdowns

WORKLOADS = {
    "MLP with Adam": (partial(models.mlp, rule="Adam"), 200),
    "MLP with SGD": (models.mlp, 200),
    "transformer with SGD": (models.transformer, 3),
}
"""With the steps that are timed together. A steady loop does the checks' work once in a hundred."""


def compare(name: Any, rounds: int) -> None:
    fw = FRAMEWORKS[name]()
    debugging = partial(sot_notebook.backward_debug, on=name)
    ways: list[Way] = [partial(debugging, detailed_passes=n) for n in (1000, 0)]
    if name != "engine":
        ways.append(fw.debugging)
    for title, (model, steps) in WORKLOADS.items():
        plain, ratios = slowdowns(model(fw), ways, steps, rounds)
        cells = [f"{ratio:.2f}x" for ratio in ratios] + [""] * (name == "engine")
        print(f"| {name}, {title} | {plain * 1e3:.1f} ms | {' | '.join(cells)} |")


def main() -> None:
    names, rounds = frameworks_and_rounds(__doc__)
    warnings.filterwarnings("ignore", "Anomaly Detection has been enabled")
    print("| | Plain | In full | Later passes | Its own checks |\n" + "|---" * 5 + "|")
    # In a cell, where they are used: detect_anomaly formats every frame above the op.
    shell = InteractiveShell.instance(user_ns={"compare": compare})
    for name in names:
        shell.run_cell(f"compare({name!r}, {rounds})").raise_error()


if __name__ == "__main__":
    main()
