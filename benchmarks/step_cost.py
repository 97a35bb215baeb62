"""Times a training step in several ways, for the benchmarks of what observing costs."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

from benchmarks.frameworks import FRAMEWORKS, Action

Way = Callable[[], AbstractContextManager[Any]]
UNTIMED = 8
"""Even with `detailed_passes=0`, a loop's first six steps are looked at more closely."""


def seconds(step: Action, way: Way, steps: int) -> float:
    with way():
        for number in range(-UNTIMED, steps):
            if number == 0:
                start = time.process_time()
            step()
        return (time.process_time() - start) / steps


def slowdowns(
    step: Action, ways: Sequence[Way], steps: int, rounds: int
) -> tuple[float, list[float]]:
    """A plain step's seconds, and for each way the median ratio to its round's plain steps."""
    for _ in range(30):
        step()
    times = [[seconds(step, way, steps) for way in (nullcontext, *ways)] for _ in range(rounds)]
    ratios = [statistics.median(t[way + 1] / t[0] for t in times) for way in range(len(ways))]
    return statistics.median(each[0] for each in times), ratios


def frameworks_and_rounds(description: str) -> tuple[list[str], int]:
    """Read from the command line which frameworks to time, and for how many rounds."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="FRAMEWORK", help="default: all installed")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    if unknown := set(options.names) - set(FRAMEWORKS):
        parser.error(f"no such framework: {', '.join(sorted(unknown))}")
    return options.names or ["engine", *filter(find_spec, ("paddle", "torch"))], options.rounds
