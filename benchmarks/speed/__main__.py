"""Measure the engine, PaddlePaddle and PyTorch in one run, and compare with the targets.

    python -m benchmarks.speed [WORKLOAD ...] [--rounds N] [--threads N]

The frameworks take turns, each in a process of its own, and the best round counts. The exit status
is 1 if a target is missed. See docs/reference/benchmarks.md.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings
from collections import defaultdict
from importlib.util import find_spec

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.speed.workloads import WORKLOADS, Unit

PEERS = "paddle", "torch"


def measure(framework: str, names: list[str], threads: int) -> dict[str, float]:
    names = [name for name in names if framework == "engine" or not WORKLOADS[name].engine_only]
    together = [name for name in names if not WORKLOADS[name].alone]
    figures: dict[str, float] = {}
    for group in filter(None, [together, *([name] for name in names if name not in together)]):
        child = subprocess.run(
            [sys.executable, "-m", "benchmarks.speed", "--inside", framework, *group],
            env={**os.environ, "OMP_NUM_THREADS": str(threads)},
            capture_output=True,
            text=True,
        )
        if child.returncode:
            sys.exit(f"{framework} failed:\n{child.stderr}")
        figures.update(json.loads(child.stdout.splitlines()[-1]))
    return figures


def shown(figure: float | None, unit: Unit) -> str:
    if figure is None:
        return ""
    if unit != "s":
        return f"{figure:.2f}x" if unit == "x" else f"{figure:.0f} MB"
    return f"{figure * 1e6:.1f} µs" if figure < 1e-3 else f"{figure * 1e3:.2f} ms"


def report(name: str, best: dict[str, float]) -> bool:
    """Print a row of a Markdown table, and say whether the target was missed."""
    workload, peers = WORKLOADS[name], [best[peer] for peer in PEERS if peer in best]
    cells = [name, *(shown(best.get(framework), workload.unit) for framework in FRAMEWORKS)]
    if workload.absolute:
        score = best["engine"]
        cells += "", shown(workload.target, workload.unit)
    elif peers:
        score = best["engine"] / min(peers)
        cells += f"{score:.2f}", str(workload.target)
    else:
        print("|", " | ".join(cells), "| | | no peer |")
        return False
    missed = score > workload.target
    print("|", " | ".join(cells), "| missed |" if missed else "| met |")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--inside", choices=FRAMEWORKS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.names or list(WORKLOADS)
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    if options.inside:
        warnings.simplefilter("ignore")
        fw = FRAMEWORKS[options.inside]()
        print(json.dumps({name: WORKLOADS[name].measure(fw) for name in names}))
        return 0

    peers = [peer for peer in PEERS if find_spec(peer)]
    for absent in sorted({*PEERS} - {*peers}):
        print(f"{absent} is not installed, so it is left out.", file=sys.stderr)
    best: dict[str, dict[str, float]] = defaultdict(dict)
    for framework in ["engine", *peers] * options.rounds:
        for name, figure in measure(framework, names, options.threads).items():
            best[name][framework] = min(figure, best[name].get(framework, figure))
    print("| Workload | Engine | Paddle | PyTorch | Ratio | Target | |")
    print("|---" * 7 + "|")
    missed = [name for name in names if report(name, best[name])]
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
