"""What is measured, and the target for each."""

import math
import os
import resource
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from benchmarks import models
from benchmarks.frameworks import Action, Framework
from benchmarks.models import noise

Measure = Callable[[Framework], float]
Unit = Literal["s", "MB", "x"]

# On one thread, CPU time is the time that would have passed with no other program running.
clock = time.process_time if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter


@dataclass(frozen=True)
class Workload:
    measure: Measure
    target: float
    """The most that the engine's figure may be, over the better peer's or, if `absolute`, alone."""
    unit: Unit
    absolute: bool
    alone: bool
    """Whether it needs a process in which nothing else has run."""
    engine_only: bool


WORKLOADS: dict[str, Workload] = {}


def workload(
    target: float,
    unit: Unit = "s",
    *,
    absolute: bool = False,
    alone: bool = False,
    engine_only: bool = False,
) -> Callable[[Measure], Measure]:
    def register(measure: Measure) -> Measure:
        WORKLOADS[measure.__name__] = Workload(measure, target, unit, absolute, alone, engine_only)
        return measure

    return register


def per_call(action: Action, warm_up: float = 1.0) -> float:
    """Seconds, in the best of ten batches that each take about 50 ms. The collector stays on."""
    timer = timeit.Timer(action, "import gc; gc.enable()", clock)
    action()
    deadline, warm_calls = clock() + warm_up, 0
    while clock() < deadline:
        action()
        warm_calls += 1
    calls = math.ceil(0.05 * warm_calls / warm_up)
    return min(timer.repeat(10, calls)) / calls


def interleaved(action: Action, baseline: Action, warm_up: float = 1.0) -> float:
    """The first's time over the second's: the median of 30 rounds in which they take turns."""
    calls = math.ceil(0.02 / min(per_call(each, warm_up) for each in (action, baseline)))
    timers = [timeit.Timer(each, "import gc; gc.enable()", clock) for each in (action, baseline)]
    rounds = ([timer.timeit(calls) for timer in timers] for _ in range(30))
    return statistics.median(own / other for own, other in rounds)


@workload(1.0)
def eager_op(fw: Framework) -> float:
    x, y = noise(fw, 8, wanted=True), noise(fw, 8, wanted=True)
    return per_call(lambda: x * y)


@workload(1.0)
def mlp_step(fw: Framework) -> float:
    return per_call(models.mlp(fw))


@workload(1.3)
def transformer_step(fw: Framework) -> float:
    return per_call(models.transformer(fw), warm_up=4.0)


@workload(1.2)
def compiled_step(fw: Framework) -> float:
    return per_call(models.transformer(fw, fw.compile), warm_up=4.0)


@workload(0.7, "x", absolute=True, engine_only=True)
def compiled_over_eager(fw: Framework) -> float:
    return interleaved(models.transformer(fw, fw.compile), models.transformer(fw), warm_up=4.0)


@workload(0.5)
def fused_chain(fw: Framework) -> float:
    tanh, x, y = fw.api.tanh, noise(fw, 2**21, wanted=True), noise(fw, 2**21)

    @fw.compile
    def gated(x: Any, y: Any) -> Any:
        return (0.5 * x * (1 + tanh(0.8 * (x + 0.04 * x * x * x))) * y).sum()

    def both_ways() -> None:
        gated(x, y).backward()
        fw.forget_gradient(x)

    return per_call(both_ways, warm_up=4.0)


@workload(0.25)
def cache_hit(fw: Framework) -> float:
    increment, x = fw.translate(lambda x: x + 1), noise(fw, 8)
    return per_call(lambda: increment(x))


def _settle(x: Any) -> Any:
    for _ in range(20):
        x = x * 0.5 + 1 if x.sum() > 0 else x - 1
    return x


@workload(1.0)
def break_in_loop(fw: Framework) -> float:
    translated, ones = fw.translate(_settle), fw.tensor(np.ones(8, np.float32), False)
    return per_call(lambda: translated(ones))


@workload(1.1, "x", absolute=True, engine_only=True)
def break_over_eager(fw: Framework) -> float:
    translated, ones = fw.translate(_settle), fw.tensor(np.ones(8, np.float32), False)
    return interleaved(lambda: translated(ones), lambda: _settle(ones))


@workload(0.1)
def translate(fw: Framework) -> float:
    return _first_call(fw, ops=200)


@workload(12, "x", absolute=True, engine_only=True)
def translate_2000_over_200(fw: Framework) -> float:
    return _first_call(fw, ops=2000) / _first_call(fw, ops=200)


def _first_call(fw: Framework, ops: int) -> float:
    """The best of several functions that were never seen, so that only the translator is warm."""
    x, seconds = noise(fw, 8), []
    for number in range(4):
        lines = [f"x = x * {1 - (line + number) / 1e4} + {line}" for line in range(ops // 2)]
        scope: dict[str, Any] = {"__name__": f"unseen_{ops}_{number}"}
        exec("\n    ".join(["def unseen(x):", *lines, "return x"]), scope)
        function = fw.translate(scope["unseen"])
        start = clock()
        function(x).numpy()
        seconds.append(clock() - start)
    return min(seconds)


@workload(1.5, "x", absolute=True)
def debug_slowdown(fw: Framework) -> float:
    step = models.mlp(fw)
    plain = per_call(step)
    with fw.debugging():
        return per_call(step) / plain


@workload(1.5, "MB", alone=True)
def step_memory(fw: Framework) -> float:
    """What the first steps add to the peak. No compiler has been loaded by then."""
    step = models.transformer(fw)
    before = _peak_megabytes()
    for _ in range(3):
        step()
    return _peak_megabytes() - before


@workload(1.5, "MB", alone=True)
def process_memory(fw: Framework) -> float:
    """The whole process, with its libraries."""
    step = models.transformer(fw)
    for _ in range(30):
        step()
    return _peak_megabytes()


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


_LOAD = """
import time
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
start = time.perf_counter()
shell.run_line_magic("load_ext", "sot_notebook")
print(time.perf_counter() - start)
"""


@workload(0.3, absolute=True, engine_only=True)
def load_ext(fw: Framework) -> float:
    """In a process of its own, since this one has imported the package."""
    return float(subprocess.check_output([sys.executable, "-c", _LOAD]))
