"""Tests that need an optional dependency skip without it, unless everything is required."""

import os
import shutil
import signal
from importlib.util import find_spec

import pytest

# A job that a script puts in the background starts with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
# A fault in a recorder is then an error, where users would get a fallback or a note.
os.environ.setdefault("SOT_NOTEBOOK_RAISE_FAULTS", "1")
# Set it to 0 to run tests/cuda on a real GPU.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")


def missing(marker):
    """What the tests with this marker need and this machine lacks, if anything."""
    if marker == "ptx":
        return None if find_spec("numba_cuda") else "numba-cuda is not installed"
    if marker != "browser":
        return None if find_spec(marker) else f"{marker} is not installed"
    for module in ("playwright", "jupyterlab"):
        if not find_spec(module):
            return f"{module} is not installed"
    return None if shutil.which("chromium") else "chromium is not on PATH"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in ("paddle", "torch", "browser", "ptx"):
        if item.get_closest_marker(marker) and (reason := missing(marker)):
            if os.environ.get("SOT_NOTEBOOK_REQUIRE_ALL") == "1":
                pytest.fail(f"{reason}, and SOT_NOTEBOOK_REQUIRE_ALL is set", pytrace=False)
            pytest.skip(reason)
