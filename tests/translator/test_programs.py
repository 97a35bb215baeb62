"""The central test: each program gives Python's result, however it runs and wherever it stops."""

import itertools

import pytest

import sot_notebook
from sot_notebook.engine.interpreter import handoff, primitives, tracebacks
from sot_notebook.engine.interpreter.direct import DIRECT
from sot_notebook.engine.interpreter.frame import frame_for_call
from sot_notebook.engine.interpreter.machine import Machine
from sot_notebook.engine.interpreter.program import program_for
from sot_notebook.engine.interpreter.raising import propagate
from sot_notebook.engine.jit import to_static
from sot_notebook.engine.translator.reasons import Break, Reason
from sot_notebook.engine.translator.recorder import Recorder
from tests.translator.programs import load_cases, natively, outcome

# Generated code must not warn the user about itself.
pytestmark = pytest.mark.filterwarnings("error::SyntaxWarning")

CASES = load_cases()
every_case = pytest.mark.parametrize("name", CASES)
# Each of its calls re-raises another type of exception, which is guarded.
NEVER_REPEATS = {"case_bare_raise_of_callers_exception"}


def interpreter(hand_off_at=None):
    """A `jit` that only interprets. It hands off at the given legal point of each call."""

    def jit(function):
        def run(*args, **kwargs):
            frame = frame_for_call(program_for(function.__code__), function, args, kwargs)
            vm, points = Machine(frame, DIRECT), itertools.count()
            while vm.frames:
                if handoff.is_possible(frame) and next(points) == hand_off_at:
                    jit.handed_off = True
                    handoff.hand_off(vm)
                else:
                    vm.step()
            return propagate(vm.outcome) if vm.failed else vm.outcome

        return run

    jit.handed_off = False
    return jit


@every_case
def test_interpreted(name):
    assert outcome(CASES[name], interpreter()) == outcome(CASES[name], natively)


@every_case
def test_handed_off_at_every_legal_point(name):
    expected = outcome(CASES[name], natively)
    for point in itertools.count():
        jit = interpreter(point)
        assert outcome(CASES[name], jit) == expected, f"at point {point}"
        if not jit.handed_off:
            break


@every_case
def test_recorded_and_replayed(name):
    expected = outcome(CASES[name], natively)
    with sot_notebook.record() as trace:
        assert outcome(CASES[name], to_static) == expected
    assert outcome(CASES[name], to_static) == expected
    assert trace.graphs
    assert not trace.fallbacks
    assert trace.cache_hits or name in NEVER_REPEATS
    if name.startswith("case_whole_"):
        assert not trace.breaks


@pytest.mark.parametrize("reason", [None, Reason.FALLBACK_REQUESTED], ids=["cut", "hand-off"])
@every_case
def test_stopped_inside_inlined_code(name, reason, monkeypatch):
    """Decline every nth operation, in callees, generators, handlers and polyfills alike."""
    expected = outcome(CASES[name], natively)
    declined = []

    def decline_some(method):
        def declining(rec, vm, callee, *rest):
            unwinding = primitives.build_tuple, tracebacks.add_entry, tracebacks.keep_locals
            if not any(callee is each for each in unwinding) and next(turns) % period == 0:
                declined.append(callee)
                raise Break(reason)
            return method(rec, vm, callee, *rest)

        return declining

    for method in ("apply", "call"):
        monkeypatch.setattr(Recorder, method, decline_some(getattr(Recorder, method)))
    for period in (2, 5, 11, 23, 47):
        turns = itertools.count(1)
        assert outcome(CASES[name], to_static) == expected, f"every {period}"
    assert declined
