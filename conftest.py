"""What tests/ and notebooks/ share: their environment, their needs and their split over cores."""

import os
import signal

import pytest

from tests import older_paddle
from tests.needs import NEEDS, missing

# A job that a script puts in the background starts with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
# A fault in a recorder is then an error, where users would get a fallback or a note.
os.environ.setdefault("SOT_NOTEBOOK_RAISE_FAULTS", "1")
# Set it to 0 to run tests/cuda on a real GPU.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")

# What a release saved is opened by tests, and never run.
collect_ignore_glob = ["tests/fixtures/*.ipynb"]

_NOTEBOOK_NEEDS = {"paddle.ipynb": "paddle", "pytorch.ipynb": "torch", "compare.ipynb": "torch"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if need := _NOTEBOOK_NEEDS.get(item.path.name):
            item.add_marker(need)
        # A file's tests share fixtures, so they share a worker. The browser's share one server.
        group = "browser" if item.get_closest_marker("browser") else item.nodeid.split("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for need in NEEDS:
        if item.get_closest_marker(need) and (reason := missing(need)):
            if os.environ.get("SOT_NOTEBOOK_REQUIRE_ALL") == "1":
                pytest.fail(f"{reason}, and SOT_NOTEBOOK_REQUIRE_ALL is set", pytrace=False)
            pytest.skip(reason)
    if item.get_closest_marker("paddle") and (reason := older_paddle.reason_to_skip(item.nodeid)):
        pytest.skip(reason)
