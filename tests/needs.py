"""The optional things that some tests need. Each has a pytest marker of the same name."""

import shutil
from importlib import import_module
from importlib.util import find_spec

_MODULES = {
    "paddle": ["paddle"],
    "torch": ["torch"],
    "transformers": ["torch", "transformers", "peft", "accelerate"],
    "lightning": ["torch", "lightning"],
    "ptx": ["numba_cuda"],
    "browser": ["playwright", "jupyterlab"],
    "cxx": [],
}
_PROGRAMS = {"browser": "chromium", "cxx": "g++"}
NEEDS = tuple(_MODULES)


def torch_is_older_than(version):
    return import_module("torch").__version__ < version  # It compares as a version, not as text.


def missing(need):
    """What this machine lacks for the tests with this marker, if anything."""
    for module in _MODULES[need]:
        if not find_spec(module):
            return f"{module} is not installed"
    if need in _PROGRAMS and not shutil.which(_PROGRAMS[need]):
        return f"{_PROGRAMS[need]} is not on PATH"
    return None
