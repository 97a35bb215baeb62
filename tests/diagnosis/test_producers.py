"""The diagnosis with less to go on: the engine's events, thinned to what other frameworks show."""

import dataclasses

import pytest

from sot_notebook.diagnosis import BackwardPass, Monitor
from sot_notebook.diagnosis.vocabulary import canonical
from tests.diagnosis.test_cases import FOLDER, parse, verdicts

SHARED = sorted(FOLDER.glob("paddle/*.py"))


@pytest.fixture
def no_replay(monkeypatch):
    forward, sent = Monitor.forward, BackwardPass.sent
    monkeypatch.setattr(
        Monitor, "forward", lambda self, call: forward(self, dataclasses.replace(call, replay=None))
    )
    monkeypatch.setattr(BackwardPass, "sent", lambda self, *event: sent(self, *event[:4]))


@pytest.fixture
def tensor_hooks_only(monkeypatch, no_replay):
    """Only the sum that enters each node is seen, and no saved tensor."""
    monkeypatch.setattr(BackwardPass, "sent", lambda self, *event: None)
    monkeypatch.setattr(BackwardPass, "ordinary", lambda self, *event: False)
    monkeypatch.setattr("sot_notebook.producers.engine.reader.Reader.operands", lambda *_: {})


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


@pytest.mark.parametrize(
    "name", ["divide", "__truediv__", "div_", "DivBackward0", "DivideGradNode"]
)
def test_each_framework_s_spelling_is_understood(name):
    assert canonical(name) == "divide"
