"""The simulator runs kernels as Python. This shows that they also compile for real GPUs."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.ptx
ROOT = Path(__file__).parents[2]
GENERATED = "elementwise", "fused"


@pytest.fixture(scope="module")
def kernels():
    done = subprocess.run(
        [sys.executable, "-m", "tests.cuda.assemble"],
        cwd=ROOT,
        env={**os.environ, "NUMBA_ENABLE_CUDASIM": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads(done.stdout)


def written_kernels():
    """The functions of the back end that are given to `Kernel`, by call or as a decorator."""
    for path in (ROOT / "sot_notebook/engine/kernels/cuda").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.FunctionDef(name, decorator_list=[ast.Name("Kernel")]):
                    yield name
                case ast.Call(ast.Name("Kernel"), [ast.Name(name)]):
                    yield name


def test_every_kernel_assembles(kernels):
    assert {kernel["kernel"] for kernel in kernels} == {*GENERATED, *written_kernels()}
    assert all(set(kernel["local_bytes"]) == {"sm_80", "sm_90"} for kernel in kernels)


def test_no_kernel_slips_into_float64(kernels):
    """numba promotes where NumPy does not: it would be slow, and would hide an overflow."""
    slipped = [k["purpose"] for k in kernels if k["uses_float64"] and not k["takes_float64"]]
    assert [purpose for purpose in slipped if not purpose.startswith(("wide", "gaussian"))] == []


def test_written_kernels_keep_their_values_in_registers(kernels):
    written = [kernel for kernel in kernels if kernel["kernel"] not in GENERATED]
    assert [kernel for kernel in written if any(kernel["local_bytes"].values())] == []
