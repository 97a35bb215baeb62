"""`enable_to_static`, and the calls of `psdb` that Paddle's tutorials make."""

import pdb

import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine.jit import enable_to_static, to_static
from sot_notebook.engine.jit.sot import psdb


def test_enable_to_static_switches_translation_off_and_the_trace_says_so():
    translated = to_static(lambda: psdb.in_sot(), full_graph=True)
    enable_to_static(False)
    try:
        with sot_notebook.record(on="engine") as trace:
            assert not translated()
    finally:
        enable_to_static(True)
    assert [(stop.kind, stop.expected) for stop in trace.fallbacks] == [("switched-off", True)]
    assert translated()


def test_assert_true_stays_in_the_graph():
    @to_static(full_graph=True)
    def double(x):
        psdb.assert_true(x.ndim == 1)
        return x * 2

    assert double(paddle.ones([1])).tolist() == [2.0]
    with pytest.raises(AssertionError, match="assert_true"):
        double(paddle.ones([1, 1]))


def test_print_prints_at_every_call(capsys):
    translated = to_static(lambda x: psdb.print("sum", (x + 1).item(), sep="="))
    for value in 1.0, 2.0:
        translated(paddle.to_tensor(value))
    assert capsys.readouterr().out == "sum=2.0\nsum=3.0\n"


def test_breakpoint_stops_in_the_users_frame(monkeypatch):
    seen = []

    def set_trace(self, frame):
        seen.append((frame.f_code.co_name, frame.f_locals["y"].item()))

    @to_static
    def double(x):
        y = x * 2
        psdb.breakpoint()
        return y

    monkeypatch.setattr(pdb.Pdb, "set_trace", set_trace)
    assert [double(paddle.to_tensor(x)).item() for x in (1.0, 2.0)] == [2.0, 4.0]
    assert seen == [("double", 2.0), ("double", 4.0)]
