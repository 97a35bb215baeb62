"""Loads the sample programs, and runs one so that two runs can be compared."""

import contextlib
import importlib.util
import io
import sys
import warnings
from pathlib import Path

import sot_notebook.engine as paddle


def load_cases():
    cases = {}
    for path in sorted((Path(__file__).parents[1] / "cases" / "translator").glob("*.py")):
        spec = importlib.util.spec_from_file_location(f"programs_{path.stem}", path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)
            spec.loader.exec_module(module)
        cases |= {name: case for name, case in vars(module).items() if name.startswith("case_")}
    return cases


def comparable(value):
    """Tells 1 from 1.0, a list from a tuple, and one order of a dict from another."""
    if isinstance(value, paddle.Tensor):
        return "tensor", value.dtype.name, value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return type(value).__name__, [comparable(item) for item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [comparable(item) for item in value]
    return repr(value)


def outcome(case, jit):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = case(paddle, jit)
    return comparable(result), printed.getvalue()


def natively(function):
    return function
