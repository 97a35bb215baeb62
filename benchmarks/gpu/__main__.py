"""Check the engine on a real GPU and time it beside PyTorch; likewise `backward_debug()` on CUDA.

    python -m benchmarks.gpu [--no-tests] [--rounds N] [--rehearse]

It runs from a checkout, and needs only NumPy, numba, numba-cuda and PyTorch. With pytest it also
runs tests/cuda. The exit status is 1 if a check fails.
"""

import argparse
import os
import subprocess
import sys
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch

import sot_notebook.engine as paddle
from benchmarks.gpu import checks, timing
from sot_notebook.engine.core.devices import backend
from sot_notebook.engine.kernels import compiling
from sot_notebook.engine.plans import planner


def _device(is_real: bool) -> torch.device:
    return torch.device("cuda" if is_real else "cpu")


def start(is_real: bool) -> None:
    os.environ["NUMBA_ENABLE_CUDASIM"] = "0" if is_real else "1"
    try:
        backend()
    except RuntimeError as error:
        sys.exit(str(error))
    if is_real and not torch.cuda.is_available():
        sys.exit("This PyTorch cannot use the GPU, so there is no peer to compare with.")
    if not is_real:
        # The simulator's threads compute with NumPy, which warns of each NaN and Inf.
        warnings.simplefilter("ignore", RuntimeWarning)
        backend().runtime.THREADS = 4  # Each is a thread of the process.
    torch.backends.cuda.matmul.allow_tf32 = False
    # Lower and fuse at the first chance, so that the checks and the timings meet the fused kernels.
    planner.HOT_CALLS = planner.SMALLEST_FUSED = 1
    compiling.WORK_BEFORE_ANY = compiling.WORK_BEFORE_EACH = -1
    device = torch.cuda.get_device_name() if is_real else "A rehearsal, whose times mean nothing"
    print(f"{device}. PyTorch {torch.__version__}")


def check(is_real: bool) -> int:
    failed = checks.run(checks.engine_checks(is_real)) + checks.run(
        checks.torch_checks(_device(is_real))
    )
    if not find_spec("ml_dtypes"):
        print("bfloat16 was not checked: it needs ml_dtypes.")
    if not (is_real and find_spec("pytest") and find_spec("ml_dtypes")):
        print("The rest of tests/cuda was not run: it needs a GPU, pytest and ml_dtypes.")
        return failed
    command = [sys.executable, "-m", "pytest", "-q", "tests/cuda"]
    return failed + abs(subprocess.call(command, cwd=Path(__file__).parents[2]))


def measure(is_real: bool, rounds: int) -> None:
    paddle.set_device("gpu")
    sizes = {} if is_real else {"largest": 3, "calls": 1}
    wait = torch.cuda.synchronize if is_real else torch.cpu.synchronize
    ours = timing.Side(
        paddle, paddle.to_tensor, backend().synchronize, paddle.jit.to_static, **sizes
    )
    theirs = timing.Side(
        torch,
        partial(torch.tensor, device=_device(is_real)),
        wait,
        lambda function: function,
        **sizes,
    )
    timing.compare(ours, theirs, rounds)
    timing.compare_debugging(theirs, _device(is_real), rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--rehearse", action="store_true", help="try this command on tiny sizes, with no GPU"
    )
    options = parser.parse_args()
    is_real = not options.rehearse
    start(is_real)
    failed = 0 if options.no_tests else check(is_real)
    measure(is_real, options.rounds if is_real else 1)
    return min(failed, 1)


if __name__ == "__main__":
    sys.exit(main())
