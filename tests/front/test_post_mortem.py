"""A bare `%backward_debug` after a failure of PyTorch's or Paddle's that nobody observed."""

import gc
import sys
import warnings
import weakref

import pytest

HOOKED = """
    import torch

    def clip(grad):
        raise KeyError("limit")

    def forward(weight):
        hidden = torch.tanh(weight)
        hidden.register_hook(clip)
        return hidden

    weight, bias = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    with torch.autograd.set_detect_anomaly({anomaly}):
        {keep}
        loss = ({hidden} * bias.exp()).sum()
        loss.backward()
"""
KEPT = {"keep": "hidden = forward(weight)", "hidden": "hidden"}
GONE = {"keep": "pass", "hidden": "forward(weight)"}
LOOP = {"keep": "hidden = forward(forward(weight))", "hidden": "hidden"}
IN_PADDLE = """
    import paddle
    weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    hidden = paddle.tanh(weight)
    hidden.register_hook(lambda grad: {}["limit"])
    hidden.sum().backward()
"""


@pytest.fixture
def explained(run, ns, monkeypatch):
    monkeypatch.setattr(sys, "last_value", None, raising=False)

    def explained(*failing):
        with warnings.catch_warnings():
            warnings.simplefilter("default")  # As in a kernel.
            for cell in failing:
                run(cell, fails=True)
        run("%backward_debug -q -o report")
        return ns["report"]

    return explained


def states(report):
    return {node.name: node.state for node in report.passes[0].nodes if node.next}


@pytest.mark.torch
@pytest.mark.parametrize("where", [KEPT, GONE, LOOP], ids=["kept", "gone", "loop"])
def test_anomaly_mode_gives_the_node_and_its_forward_line(explained, where):
    report = explained(HOOKED.format(anomaly=True, **where))
    (finding,) = report.findings
    assert (finding.node, finding.phase) == ("TanhBackward0", "hook")
    assert finding.origin.line == "hidden = torch.tanh(weight)"
    assert [note.partition(":")[0] for note in report.notes] == ["Gradients were not observed"]
    assert all(node.stack for node in report.passes[0].nodes if node.next)


@pytest.mark.torch
def test_a_hook_is_found_through_its_tensor_and_only_what_follows_from_that_is_stated(explained):
    report = explained(HOOKED.format(anomaly=False, **KEPT))
    assert (report.findings[0].node, report.findings[0].origin) == ("TanhBackward0", None)
    assert states(report) == {
        "SumBackward0": "ran",
        "MulBackward0": "ran",
        "TanhBackward0": "failed",
        "ExpBackward0": "not observed",
    }
    leaves = {node.call: node.state for node in report.passes[0].nodes if not node.next}
    assert leaves == {"weight": "not reached", "bias": "not observed"}
    assert report.passes[0].parameters == ()


@pytest.mark.torch
@pytest.mark.parametrize("where", [GONE, LOOP], ids=["gone", "loop"])
def test_a_node_that_nothing_shows_is_not_guessed(explained, where):
    report = explained(HOOKED.format(anomaly=False, **where))
    assert report.findings[0].node == "an unidentified node"
    assert set(states(report).values()) == {"not observed"}
    assert "--watch" in report.notes[0] and "set_detect_anomaly" in report.notes[0]


@pytest.mark.torch
def test_anomaly_modes_own_error_is_laid_to_the_right_one_of_two_like_nodes(explained):
    report = explained("""
        import torch
        weight = torch.zeros(2, requires_grad=True)
        with torch.autograd.set_detect_anomaly(True):
            first = weight.sqrt()
            second = (first * 0 + 1).sqrt()
            second.sum().backward()
    """)
    assert report.findings[0].origin.line == "first = weight.sqrt()"


@pytest.mark.parametrize(
    "failing",
    [
        pytest.param(HOOKED.format(anomaly=False, **KEPT), marks=pytest.mark.torch, id="torch"),
        pytest.param(IN_PADDLE, marks=pytest.mark.paddle, id="paddle"),
    ],
)
def test_an_unrelated_error_neither_loses_the_failure_nor_leaves_a_tensor_kept(
    explained, ns, shell, failing
):
    report = explained(failing, "misspelt")
    assert "raised KeyError('limit')" in report.findings[0].message
    hidden = weakref.ref(ns.pop("hidden"))
    ns.pop("loss", None)
    gc.collect()
    assert hidden() is None


@pytest.mark.torch
def test_the_later_of_two_failures_is_the_one_explained(explained):
    on_engine = IN_PADDLE.replace("import paddle", "import sot_notebook.engine as paddle")
    in_torch = HOOKED.format(anomaly=False, **KEPT)
    assert explained(in_torch, on_engine, "misspelt").producer == "engine"
    assert explained(on_engine, in_torch, "misspelt").producer == "torch"


@pytest.mark.paddle
def test_paddle_names_the_node_among_its_native_frames(explained):
    import paddle

    before = paddle.get_flags("FLAGS_call_stack_level")
    paddle.set_flags({"FLAGS_call_stack_level": 2})
    try:
        report = explained(IN_PADDLE)
    finally:
        paddle.set_flags(before)
    assert (report.findings[0].node, report.findings[0].origin) == ("TanhGradNode", None)
    assert "FLAGS_call_stack_level" in report.notes[0]
