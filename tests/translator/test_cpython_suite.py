"""CPython's own tests of exceptions and grammar, with each test method run through `to_static`."""

import gc
import importlib
import unittest
import warnings

import pytest

import sot_notebook
from sot_notebook.engine.jit import to_static

MODULES = "test_exception_variations", "test_raise", "test_with", "test_grammar", "test_exceptions"

# Each is a limit that docs/reference/translator.md states.
LIMITS = {"testExceptionCleanupState": "expects an object to die in the middle of a segment"}
NOT_RUN = {
    "test_recursion_in_except_handler": "its time doubles with each frame under the limit",
    "test_trashcan_recursion": "seconds of work in a C destructor, none of it translated",
}


def methods(suite):
    for each in suite:
        yield from methods(each) if isinstance(each, unittest.TestSuite) else [each]


def name_of(test):
    return test.id().rpartition(".")[2]


def passes(test, wrap):
    """None for a test that is skipped here."""
    name = name_of(test)
    fresh, result = type(test)(name), unittest.TestResult()
    setattr(fresh, name, wrap(getattr(fresh, name)))
    gc.freeze()  # Many of them collect garbage, which is quick if only their own is looked at.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fresh.run(result)
    return None if result.skipped else result.wasSuccessful()


def test_cpython_tests_pass_translated(capsys, quick_collections):
    pytest.importorskip("test.test_exceptions", reason="this Python ships no test package")
    modules = [importlib.import_module(f"test.{name}") for name in MODULES]
    tests = methods(map(unittest.defaultTestLoader.loadTestsFromModule, modules))
    passed, failed = 0, set()
    with sot_notebook.record(max_steps=0) as trace:
        for test in tests:
            outcome = None if name_of(test) in NOT_RUN else passes(test, to_static)
            if outcome:
                passed += 1
            elif outcome is not None and passes(test, lambda method: method):
                failed.add(name_of(test))
    refused = sum(stop.count for stop in trace.fallbacks)
    with capsys.disabled():
        print(f"\nCPython tests: {passed}/{passed + len(failed)}; {refused} fallbacks")
    assert failed <= LIMITS.keys()
    assert passed > 200
    assert "internal" not in {stop.kind for stop in trace.fallbacks}
