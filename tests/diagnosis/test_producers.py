"""The diagnosis with less to go on: the engine's events, thinned to what other frameworks show."""

import pytest

from sot_notebook.diagnosis.events import OpRan
from sot_notebook.diagnosis.monitor import Monitor, PassMonitor
from sot_notebook.producers.engine.reader import EngineReader
from tests.diagnosis.test_cases import FOLDER, parse, verdicts

SHARED = sorted(FOLDER.glob("paddle/*.py"))


@pytest.fixture
def no_replay(monkeypatch):
    emit, sent = Monitor.emit, PassMonitor.sent

    def without_replay(self, event):
        emit(self, event._replace(replay=None) if isinstance(event, OpRan) else event)

    monkeypatch.setattr(Monitor, "emit", without_replay)
    monkeypatch.setattr(PassMonitor, "sent", lambda self, *event: sent(self, *event[:4]))


@pytest.fixture
def tensor_hooks_only(monkeypatch, no_replay):
    """Only the sum that enters each node is seen, and no saved tensor."""
    monkeypatch.setattr(PassMonitor, "sent", lambda self, *event: None)
    monkeypatch.setattr(PassMonitor, "record_if_ordinary", lambda self, *event: False)
    monkeypatch.setattr(EngineReader, "operands", lambda *_: {})


@pytest.mark.parametrize("path", SHARED, ids=lambda path: path.stem)
def test_verdicts_hold_without_replay(cell, no_replay, path):
    source, expected = parse(path)
    assert verdicts(cell(source).diagnose()) == expected


def test_entering_gradients_are_enough_where_one_op_can_have_sent_them(finding, tensor_hooks_only):
    found = finding("""
        x = paddle.to_tensor([0.0, 1.0], stop_gradient=False)
        squared = x * x
        root = paddle.sqrt(squared)
        (root + squared).sum().backward()
    """)
    assert (found.node, found.origin.lineno) == ("SqrtGradNode", 3)


def test_several_possible_senders_are_listed_and_none_is_picked(finding, tensor_hooks_only):
    found = finding("""
        x = paddle.to_tensor([0.0, 1.0], stop_gradient=False)
        squared = x * x
        root = paddle.sqrt(squared)
        wave = paddle.sin(squared)
        (root + wave).sum().backward()
    """)
    assert found.origin.lineno == 2
    assert "one of SqrtGradNode at" in found.message
    assert "SinGradNode at" in found.message
