"""Time and memory at a usual size and at ten times it: python -m benchmarks.scaling

Time is the best of three tries, in CPU seconds. Memory is the peak of Python's and NumPy's
allocations in a fourth. Each job is done in full, as far as saving and loading its result.
"""

import gc
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.results import Report, Trace
from tests.views.runs import Net

Job = Callable[[int], None]

TRIES = 3
STEPS_PER_LINE = 6
NODES_PER_BLOCK = 8


def steps(count: int) -> None:
    function = _function("    x = x * 0.5 + 1\n" * (count // STEPS_PER_LINE))
    with sot_notebook.record(max_steps=count) as trace:
        function(paddle.ones([2]))
    _save_and_load(trace)


def report_of(nodes: int) -> Report:
    net = Net(nodes // NODES_PER_BLOCK)
    with sot_notebook.backward_debug() as report:
        paddle.sqrt(net(paddle.ones([2])) * 0).sum().backward()
    return report


def graph_nodes(count: int) -> None:
    _save_and_load(report_of(count))


def cache_entries(count: int) -> None:
    """Each break starts an entry. They are made, and then hit."""
    function = _function("    x = x + 1 if x.sum() > 0 else x\n" * count)
    with sot_notebook.record() as trace:
        for _ in range(2):
            function(paddle.ones([2]))
    _save_and_load(trace)


def backward_passes(count: int) -> None:
    net = Net(2)
    with sot_notebook.backward_debug() as report:
        for _ in range(count):
            net(paddle.ones([2])).sum().backward()
    _save_and_load(report)


def runs(count: int) -> None:
    shell = InteractiveShell.instance(user_ns={"paddle": paddle})
    with capture_output():
        shell.run_line_magic("reload_ext", "sot_notebook")
        for number in range(count):
            shell.run_cell(f"%%sot\nx = paddle.ones([2]) * {number}").raise_error()


def nans_in_a_stack(framework: Any, count: int) -> None:
    """Each turn of a loop makes a NaN, and one wide op gathers them."""
    weight = framework.nn.Linear(2, 2).weight
    with sot_notebook.backward_debug(on=_name(framework)):
        terms = [framework.log(weight - 2) * turn for turn in range(count)]
        framework.stack(terms).sum().backward()


def bad_gradient_through_a_stack(framework: Any, count: int) -> None:
    weight = framework.nn.Linear(2, 2).weight
    with sot_notebook.backward_debug(on=_name(framework)):
        framework.sqrt(framework.stack([weight * 0 for _ in range(count)])).sum().backward()


def _name(framework: Any) -> Any:
    return framework.__name__.removeprefix("sot_notebook.")


SIZES: dict[Job, int] = {
    steps: 2000,
    graph_nodes: 500,
    cache_entries: 50,
    backward_passes: 200,
    runs: 50,
}


def _function(body: str) -> Callable[[paddle.Tensor], object]:
    scope = {"__name__": "generated"}
    exec(f"def function(x):\n{body}    return x", scope)
    return paddle.jit.to_static(scope["function"])


def _save_and_load(result: Trace | Report) -> None:
    with tempfile.TemporaryDirectory() as folder:
        result.save(Path(folder, "run.json"))
        sot_notebook.load(Path(folder, "run.json"))


def seconds(job: Job, size: int) -> float:
    gc.collect()
    start = time.process_time()
    job(size)
    return time.process_time() - start


def megabytes(job: Job, size: int) -> float:
    gc.collect()
    tracemalloc.start()
    job(size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    print("| Job | Size | Time | At 10x | Memory | At 10x |\n" + "|---" * 6 + "|")
    jobs = [(job.__name__, job, size) for job, size in SIZES.items()]
    for framework in [paddle, *map(import_module, filter(find_spec, ["paddle", "torch"]))]:
        for wide in (nans_in_a_stack, bad_gradient_through_a_stack):
            jobs.append((f"{wide.__name__}, {_name(framework)}", partial(wide, framework), 150))
    for name, job, size in jobs:
        usual, large = (min(seconds(job, n) for _ in range(TRIES)) for n in (size, 10 * size))
        small, big = megabytes(job, size), megabytes(job, 10 * size)
        print(
            f"| {name.replace('_', ' ')} | {size:,} | {usual * 1e3:.0f} ms "
            f"| {large / usual:.1f}x | {small:.1f} MB | {big / small:.1f}x |"
        )


if __name__ == "__main__":
    main()
