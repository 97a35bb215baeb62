"""What a healthy run reports, what it costs in memory, and what it leaves behind."""

import sys
import threading
import weakref

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.engine.core import observers
from sot_notebook.producers.engine import reader
from sot_notebook.producers.engine.hooks import observing
from tests.memory import allocated_blocks

TWO_LAYERS = """
    model = paddle.nn.Sequential(paddle.nn.Linear(2, 3), paddle.nn.Tanh(), paddle.nn.Linear(3, 1))
    for _ in range(3):
        model.clear_gradients()
        model(paddle.ones([4, 2])).sum().backward()
"""


def test_a_healthy_pass_has_its_graph_its_calls_and_its_figures(cell):
    run = cell(TWO_LAYERS)
    report = run.diagnose()
    (backward,) = report.passes
    assert (report.findings, report.notes, report.pass_count, backward.number) == ((), (), 3, 3)
    nodes = {node.call: node for node in backward.nodes}
    assert [backward.nodes[number].call for number in nodes["matmul6"].next] == [
        "tanh3",
        "model[2].weight",
    ]
    tanh = nodes["tanh3"]
    assert (tanh.name, tanh.layer, tanh.stack[-1].lineno) == ("TanhGradNode", "Sequential[1]", 4)
    assert [(saved.name, saved.shape) for saved in tanh.saved] == [("out", (4, 3))]

    names = [parameter.name for parameter in backward.parameters]
    assert names == ["model[0].weight", "model[0].bias", "model[2].weight", "model[2].bias"]
    figures, gradient = backward.parameters[0].gradient, run.names["model"][0].weight.grad.numpy()
    expected = gradient.min(), gradient.max(), gradient.mean(), np.linalg.norm(gradient)
    assert (figures.minimum, figures.maximum, figures.mean, figures.norm) == pytest.approx(expected)


def test_late_passes_are_measured_by_norm_and_say_so_beside_a_finding(diagnose):
    full, brief = diagnose(TWO_LAYERS), diagnose(TWO_LAYERS, detailed_passes=2)
    figures = brief.passes[0].parameters[0].gradient
    assert figures.norm == pytest.approx(full.passes[0].parameters[0].gradient.norm)
    assert figures.mean is None
    assert brief.notes == ()
    late = "paddle.sqrt(paddle.to_tensor(0.0, stop_gradient=False)).backward()"
    assert "detailed_passes" in diagnose(late, detailed_passes=0).notes[0]
    with pytest.raises(ValueError, match="detailed_passes"):
        Diagnoser("engine", detailed_passes=-1)


def test_a_vanishing_gradient_does_not_read_as_zero(diagnose):
    source = "x = paddle.to_tensor([1.0], stop_gradient=False)\n(x * 1e-30).backward()"
    (parameter,) = diagnose(source, detailed_passes=0).passes[0].parameters
    assert parameter.gradient.norm == pytest.approx(1e-30, rel=1e-6, abs=0)


def test_parameters_are_named_as_the_user_holds_them_without_running_their_code(diagnose):
    report = diagnose("""
        class Trap:
            def __getattribute__(self, name):
                raise AssertionError(name)
            __dict__ = property(lambda self: 1 / 0)

        class Trainer:
            def __init__(self):
                self.gain = paddle.to_tensor(1.0, stop_gradient=False)

        def train():
            local = paddle.to_tensor(1.0, stop_gradient=False)
            total = local + trainer.gain + table["scale"] + listed[0] + net(paddle.ones([1]))
            (total + paddle.to_tensor([[1.0]], stop_gradient=False)).backward()

        trap, trainer = Trap(), Trainer()
        net = paddle.nn.Sequential(paddle.nn.Linear(1, 1, bias_attr=False))
        for layer in net:
            for p in layer.parameters():
                pass
        table = {"scale": paddle.to_tensor(1.0, stop_gradient=False)}
        listed = [paddle.to_tensor(1.0, stop_gradient=False)]
        train()
    """)
    names = {parameter.name for parameter in report.passes[0].parameters}
    assert names == {
        "local",
        "trainer.gain",
        "table['scale']",
        "listed[0]",
        "net[0].weight",
        "an unnamed float32[1, 1]",
    }


def test_no_tensor_is_kept_during_the_run_or_after_it():
    diagnoser = Diagnoser("engine")
    with observing(diagnoser):
        weight = paddle.to_tensor([0.0, 1.0], stop_gradient=False)
        masked = weight + paddle.to_tensor([0.0, float("-inf")])
        cut = masked.detach()
        root = paddle.sqrt(weight)
        root.sum().backward()
        tensors = [weight, weight.grad, masked, cut, root]
        references = [weakref.ref(item) for t in tensors for item in (t, t._read())]
        del weight, masked, cut, root, tensors
        assert [reference() for reference in references] == [None] * 10
    assert diagnoser.finish().findings[0].reached == ("weight.grad",)


def test_a_locals_dictionary_that_the_user_holds_is_left_alone():
    def train():
        weight = paddle.to_tensor(1.0, stop_gradient=False)
        held = locals()
        (weight * 2).backward()
        return held

    with observing(Diagnoser("engine")):
        assert "weight" in train()


def test_ten_thousand_steps_keep_memory_flat(monkeypatch):
    """With a mask, a detached target, logging and a metric that stays NaN: all that is tracked."""
    monkeypatch.setattr("sot_notebook.diagnosis.timeline.MOST_ENTRIES", 20)
    monkeypatch.setattr("sot_notebook.diagnosis.timeline._MOST_UPDATES", 4)
    online, target = (paddle.create_parameter([2], "float32") for _ in range(2))
    optimizer = paddle.optimizer.SGD(0.01, parameters=[online])
    mask, metric = paddle.to_tensor([0.0, float("-inf")]), paddle.zeros([])
    diagnoser, blocks = Diagnoser("engine"), []
    with observing(diagnoser):
        for step in range(10_000):
            (online * 2).backward()
            if step % 5 == 0:
                loss = ((online + mask).exp() - target.detach()).sum()
                loss.backward()
                optimizer.step()
                metric = metric + paddle.zeros([]) / 0.0 + target.sum().item()
            if step in (1_000, 9_999):
                blocks.append(allocated_blocks())
    report = diagnoser.finish()
    assert (report.findings, report.pass_count, len(report.passes)) == ((), 12_000, 1)
    assert blocks[1] - blocks[0] < 1_700  # Under one block for each of the rarer steps.


def test_a_deep_graph_needs_no_recursion():
    value = weight = paddle.to_tensor(0.0, stop_gradient=False)
    for _ in range(3 * sys.getrecursionlimit()):
        value = value * 1.0
    diagnoser = Diagnoser("engine")
    with observing(diagnoser):
        paddle.sqrt(value).backward()
    assert diagnoser.finish().findings[0].reached == ("weight.grad",)
    assert not np.isfinite(weight.grad.item())


def test_other_threads_are_not_observed():
    weight = paddle.to_tensor(0.0, stop_gradient=False)
    diagnoser = Diagnoser("engine")
    with observing(diagnoser):
        worker = threading.Thread(target=lambda: paddle.sqrt(weight).backward())
        worker.start()
        worker.join()
    assert weight.grad is not None
    assert diagnoser.finish().pass_count == 0


def test_nothing_stays_installed_after_an_interrupt():
    before = list(observers.installed)
    with pytest.raises(KeyboardInterrupt), observing(Diagnoser("engine")):
        raise KeyboardInterrupt
    assert observers.installed == before


def test_a_fault_of_our_own_is_noted_and_leaves_the_program_alone(monkeypatch):
    monkeypatch.delenv("SOT_NOTEBOOK_RAISE_FAULTS", raising=False)
    monkeypatch.setattr(reader.EngineReader, "norm", lambda self, tensor: 1 / 0)
    weight = paddle.to_tensor(3.0, stop_gradient=False)
    diagnoser = Diagnoser("engine")
    with observing(diagnoser):
        (weight * weight).backward()
    assert weight.grad.item() == 6.0
    assert "ZeroDivisionError" in diagnoser.finish().notes[0]
