"""The checks that need a GPU, as plain calls: such a machine may have no pytest."""

import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine.core.devices import backend
from tests.cuda import cases, comparing
from tests.plans import random_graphs

TORCH_CASES = Path(__file__).parents[2] / "tests" / "cases" / "backward" / "torch"
Check = tuple[str, Callable[[], object]]


def engine_checks(is_real: bool) -> Iterator[Check]:
    """The simulator would take hours over all of them, and gets a few of each kind."""
    cuda, some = backend(), slice(None if is_real else 2)
    for case in cases.EXACT[some]:
        yield f"primitive {case}", partial(comparing.check_case, cuda, case)
    for op in cases.elementwise_ops()[some]:
        yield f"elementwise {op.name}", partial(comparing.check_elementwise, cuda, op)
    for call in comparing.LARGE if is_real else ():
        yield f"large {call}", partial(comparing.check_large, cuda, call)
    for row in comparing.ROWS[some]:
        yield f"function {row}", partial(comparing.check_row, row)
    for amp, tolerance in [(False, 1e-4), (True, 1e-2)] if is_real else ():
        yield f"training, amp={amp}", partial(comparing.check_training, amp, tolerance)
    sizes = [(24, 32), (301, 300), (1, 17), (0, 16)] if is_real else [(2, 16)]
    for seed in range(40 if is_real else 1):
        yield f"random plan {seed}", partial(random_graphs.check, seed, [2, 4], sizes, "gpu")


def torch_checks(device: torch.device) -> Iterator[Check]:
    for path in sorted(TORCH_CASES.glob("*.py")):
        yield f"backward_debug {path.stem}", partial(_check_verdict, device, path)


def _check_verdict(device: torch.device, path: Path) -> None:
    """A case's first line is `# expect: KIND`, and `# <- origin` marks the line to blame."""
    source = path.read_text(encoding="utf-8")
    kind = source.split()[2]
    torch.manual_seed(0)
    with device, sot_notebook.backward_debug(on="torch") as report:
        try:
            names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
            exec(compile(source, path, "exec"), {**names, "__name__": "__main__"})
        except Exception:
            if kind != "raises":
                raise
    found = [(each.kind, "# <- origin" in each.origin.line) for each in report.findings]
    assert found == ([] if kind == "clean" else [(kind, True)]), str(report)


def run(checks: Iterator[Check]) -> int:
    """Print each failure and a count, and return how many failed."""
    passed = failed = 0
    for name, check in checks:
        try:
            check()
            passed += 1
        except Exception:
            failed += 1
            print(f"FAILED {name}\n{traceback.format_exc()}")
        paddle.set_device("cpu")
    print(f"{passed} checks passed and {failed} failed.")
    return failed
