"""Runs check_devices.py in a process of its own, since a device cannot be taken away again."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.torch
@pytest.mark.cxx
def test_verdicts_on_a_stand_in_for_two_gpus():
    checks = Path(__file__).with_name("check_devices.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", checks]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
