"""Ctrl-C at any moment of a magic: the cell stops, nothing stays attached, no result is lost."""

import os
import random
import signal
import sys

import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.core import observers
from sot_notebook.engine.translator.reporter import attached

SET_UP = """
import sot_notebook.engine as paddle
model = paddle.jit.to_static(paddle.nn.Linear(2, 1))
x = paddle.ones([1, 2])
"""
BODY = """
try:
    trail.append("began")
    for step in range(2):
        with paddle.no_grad():
            y = x * 2
        model(y).sum().backward()
finally:
    trail.append("cleaned")
"""
MOMENTS = int(os.environ.get("SOT_NOTEBOOK_EXAMPLES", "12"))


class Interrupter:
    """A profile function that sends SIGINT at one of the moments when CPython looks for signals."""

    def __init__(self, moment=None):
        self.moment, self.count, self.magic = moment, 0, None
        self.swaps = []
        """The moments in the code that swaps SIGINT's handler."""

    def __call__(self, frame, event, argument):
        if self.magic is None and frame.f_code.co_name in ("sot", "backward_debug"):
            self.magic = frame
        elif frame is self.magic and event == "return":
            sys.setprofile(None)
        elif self.magic is not None and event in ("call", "c_return"):
            self.count += 1
            if frame.f_code.co_filename.endswith(f"interpreter{os.sep}interrupts.py"):
                self.swaps.append(self.count)
            if self.count == self.moment:
                sys.setprofile(None)
                self.where = f"{frame.f_code.co_filename}:{frame.f_lineno} {event}"
                signal.raise_signal(signal.SIGINT)


def attachments():
    handler = signal.getsignal(signal.SIGINT)
    return handler, [*sys.meta_path], attached.reporters, [*observers.installed]


@pytest.mark.parametrize("magic", ["%%sot --fresh", "%%sot", "%%backward_debug"])
def test_interrupt_at_any_moment(shell, run, ns, magic, monkeypatch):
    def attempt(moment):
        ns.update(trail=[], result=None)
        interrupter = Interrupter(moment)
        sys.setprofile(interrupter)
        try:
            return interrupter, shell.run_cell(f"{magic} -o result{BODY}").error_in_exec
        finally:
            sys.setprofile(None)

    run(SET_UP)
    # Formatting a traceback takes longer than the rest of an attempt.
    monkeypatch.setattr(shell.InteractiveTB, "structured_traceback", lambda *args, **kwargs: [])
    # CPython itself drops an interrupt that lands in a finalizer.
    dropped = []
    monkeypatch.setattr(sys, "unraisablehook", dropped.append)
    before, total = attachments(), min(attempt(None)[0].count for _ in range(3))
    sampled = random.Random(0).sample(range(1, total), min(MOMENTS, total - 1))
    for moment in [*attempt(None)[0].swaps, *sampled]:
        dropped.clear()
        interrupter, error = attempt(moment)
        if interrupter.count < moment or dropped:
            continue
        assert isinstance(error, KeyboardInterrupt), interrupter.where
        assert attachments() == before, interrupter.where
        if ns["trail"]:
            assert ns["trail"] == ["began", "cleaned"], interrupter.where
            assert ns["result"].producer == "engine", interrupter.where
    ns["model"].clear_gradients()
    paddle.set_grad_enabled(True)  # As in plain Python, `__exit__` itself can be interrupted.
    assert attempt(None)[1] is None
    assert paddle.equal_all(ns["model"].weight.grad, paddle.full([2, 1], 4.0))
