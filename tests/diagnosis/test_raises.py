import gc
import sys
import weakref

import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine.autograd import failures
from sot_notebook.observing.observation import post_mortem

HOOK_IN_A_LAYER = """
    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.blocks = paddle.nn.LayerList([paddle.nn.Linear(2, 2), paddle.nn.Tanh()])

        def forward(self, x):
            hidden = 2 * self.blocks[1](self.blocks[0](x)) + 1
            return hidden

    def refuse(grad):
        calls.append(1)
        raise ValueError("test")

    net, calls = Net(), []
    net.blocks[1].register_forward_post_hook(lambda _, x, y: y.register_hook(refuse) and None)
    net(paddle.ones([2])).sum().backward()
"""


def test_a_failing_hook_is_laid_to_its_node_and_keeps_its_exception(cell):
    run = cell(HOOK_IN_A_LAYER)
    report = run.diagnose()
    (found,) = report.findings
    assert (type(run.error), run.error.args) == (ValueError, ("test",))
    assert (found.node, found.phase, found.layer) == ("TanhGradNode", "hook", "Net.blocks[1]")
    assert [line.lineno for line in found.stack] == [16, 7]
    assert found.message.endswith(f"raised ValueError('test') at {run.filename} line 12.")
    states = {node.call: node.state for node in report.passes[0].nodes}
    assert (states["sum1"], states["tanh1"], states["matmul1"]) == ("ran", "failed", "not reached")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="code objects have no columns")
def test_the_origin_is_the_exact_sub_expression(finding):
    origin = finding(HOOK_IN_A_LAYER).origin
    assert origin.line[slice(*origin.columns)] == "self.blocks[1](self.blocks[0](x))"


def test_a_stale_tensor_is_marked_in_the_graph(diagnose):
    report = diagnose("""
        a, b = (paddle.to_tensor([1.0], stop_gradient=False) * 1 for _ in range(2))
        product = a * b
        b.scale_(2.0)
        product.backward()
    """)
    (found,) = report.findings
    assert (found.phase, found.origin.lineno, found.write.lineno) == ("stale", 2, 3)
    saved = report.passes[0].nodes[found.node_id].saved
    assert [(tensor.name, tensor.state) for tensor in saved] == [("x", "intact"), ("y", "stale")]
    assert "clone()" in found.hint


@pytest.mark.parametrize(
    ("calls", "freed", "words"),
    [
        ("y.backward()\ny.backward()", 3, "retain_graph"),
        ("for _ in range(2):\n    (y * 2).backward()", 4, "earlier iteration"),
    ],
)
def test_a_second_pass_names_the_call_that_freed_the_graph(finding, calls, freed, words):
    found = finding(f"x = paddle.to_tensor([1.0], stop_gradient=False)\ny = x.exp()\n{calls}")
    assert (found.phase, found.origin.lineno, found.freed.lineno) == ("freed", 2, freed)
    assert words in found.hint


def test_a_failure_that_the_loop_catches_is_reported_once(diagnose):
    report = diagnose("""
        x = paddle.to_tensor([1.0], stop_gradient=False)
        for _ in range(30):
            y = x * 2
            y.register_hook(lambda grad: 1 / 0)
            try:
                y.backward()
            except ZeroDivisionError:
                pass
    """)
    assert [(found.origin.lineno, found.pass_number) for found in report.findings] == [(3, 1)]
    assert len(report.passes) == 2


def test_a_failure_in_a_nested_pass_is_laid_to_the_inner_node(finding):
    found = finding("""
        def inner(grad):
            with paddle.enable_grad():
                y = paddle.exp(x)
            y.register_hook(lambda grad: 1 / 0)
            y.backward()

        x = paddle.to_tensor([1.0], stop_gradient=False)
        outer = x * 2
        outer.register_hook(inner)
        outer.backward()
    """)
    assert (found.node, found.origin.lineno) == ("ExpGradNode", 3)


def test_a_post_mortem_gives_the_same_verdict_and_runs_nothing(cell):
    watched = cell(HOOK_IN_A_LAYER).diagnose().findings[0]
    run = cell(HOOK_IN_A_LAYER).run()
    report = post_mortem(run.error, "engine")
    (found,) = report.findings
    assert run.names["calls"] == [1]
    assert (found.node, found.layer, found.phase) == (watched.node, watched.layer, watched.phase)
    assert [line.line for line in found.stack] == [line.line for line in watched.stack]
    (backward,) = report.passes
    assert backward.nodes[found.node_id].state == "failed"
    assert {node.gradient for node in backward.nodes} == {None}
    assert "net.blocks[0].weight" in [node.call for node in backward.nodes]


def test_a_post_mortem_names_the_write_and_the_parameter(cell):
    run = cell("""
        critic = paddle.nn.Linear(1, 1)
        value = critic(paddle.to_tensor([1.0], stop_gradient=False))
        critic.weight.set_value(paddle.ones([1, 1]))
        value.backward()
    """).run()
    (found,) = post_mortem(run.error, "engine").findings
    assert (found.origin.lineno, found.write.lineno) == (2, 3)
    assert "critic.weight" in found.message


def test_a_post_mortem_holds_only_the_last_failure_and_no_tensor(cell):
    run = cell(HOOK_IN_A_LAYER).run()
    references = [weakref.ref(item) for item in (run.names["net"], *run.names["net"].parameters())]
    del run
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
    assert post_mortem(None, "engine").findings[0].origin.lineno == 7

    loss = paddle.to_tensor([1.0], stop_gradient=False).exp()
    loss.backward()
    with pytest.raises(RuntimeError):
        loss.backward()
    assert [found.node for found in post_mortem(None, "engine").findings] == ["ExpGradNode"]


def test_there_is_no_post_mortem_without_a_failure(monkeypatch):
    monkeypatch.setattr(failures, "last", None)
    assert post_mortem(KeyError("unrelated"), "engine") is None
