"""`python -m benchmarks.gpu` must work the first time that it meets a GPU machine."""

import subprocess
import sys
from pathlib import Path

import pytest

BARE = """
import runpy, sys
absent = "IPython anywidget ipywidgets ml_dtypes paddle pytest traitlets xlsxwriter"
sys.modules.update(dict.fromkeys(absent.split()))
sys.argv[1:] = ["--rehearse"]
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


@pytest.mark.torch
def test_a_rehearsal_needs_only_numpy_numba_and_pytorch():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", BARE], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed and 0 failed") == 2 and "\n0 checks" not in done.stdout
    assert "fused_layer_norm" in done.stdout and "later passes" in done.stdout
