"""Which node is named when a pass raises, at the time and afterwards."""

import pytest

from sot_notebook.observing import observation
from tests.autograd.cells import Cell
from tests.needs import torch_is_older_than

HOOK = """
    def clip(grad):
        raise KeyError("limit")  # <- raised

    weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    hidden = paddle.tanh(weight)  # <- origin
    hidden.register_hook(clip)
    (hidden * paddle.exp(weight)).sum().backward()
"""
STALE = """
    weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    growth = paddle.exp(weight)  # <- origin
    loss = (growth + weight).sum()
    growth[0] = 0.0  # <- write
    loss.backward()
"""
CUSTOM = """
    class Double(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            raise ValueError("no slope")  # <- raised

    double = Double.apply
    weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    twice = double(weight)  # <- origin
    paddle.tanh(twice).sum().backward()
"""


def post_mortem(framework, error):
    return observation.post_mortem(error, framework)


@pytest.mark.parametrize(
    ("source", "phase", "error"),
    [(HOOK, "hook", "KeyError('limit')"), (CUSTOM, "PyLayer", "ValueError('no slope')")],
    ids=["hook", "custom"],
)
def test_the_users_own_exception_is_reported_and_the_programs_is_unchanged(
    cell, source, phase, error
):
    plain, observed = cell(source).run(), cell(source)
    (finding,) = observed.diagnose().findings
    assert (finding.phase, finding.origin.lineno) == (phase, observed.marks["origin"])
    assert f"raised {error} at " in finding.message
    assert f"line {observed.marks['raised']}." in finding.message
    assert type(observed.error) is type(plain.error)

    (later,) = post_mortem(plain.framework, plain.error).findings
    assert (later.phase, later.origin) == (phase, None)
    assert f"raised {error} at " in later.message
    assert f"line {plain.marks['raised']}." in later.message


def test_post_mortem_of_an_unrecorded_write_says_how_to_get_the_lines(cell, framework):
    diagnosis = post_mortem(framework, cell(STALE).run().error)
    (finding,) = diagnosis.findings
    assert (finding.phase, finding.origin, finding.write) == ("stale", None, None)
    shows_node = framework == "torch" and not torch_is_older_than("2.10")
    assert finding.node == ("ExpBackward0" if shows_node else "an unidentified node")
    assert "%backward_debug --watch" in diagnosis.notes[0]


def test_post_mortem_of_a_recorded_failure_has_its_lines(cell, framework):
    failed = cell(STALE)
    failed.diagnose()
    assert failed.verdicts(post_mortem(framework, failed.error)) == [("raises", "origin", "write")]


@pytest.mark.parametrize(
    "source", ["1 / 0", "paddle.ones([2]) + paddle.ones([3])"], ids=["python", "forward"]
)
def test_post_mortem_leaves_other_errors_alone(cell, framework, source):
    error = cell(source).run().error
    assert error is not None
    assert post_mortem(framework, error) is post_mortem(framework, None) is None


@pytest.mark.torch
def test_post_mortem_of_a_loss_without_history_says_what_to_run():
    diagnosis = post_mortem("torch", Cell("torch", "torch.ones(()).backward()").run().error)
    assert not diagnosis.findings and "does not require grad" in diagnosis.error
    assert "%backward_debug --watch" in diagnosis.notes[0]


@pytest.mark.paddle
def test_post_mortem_reads_the_forward_stack_that_paddle_can_print():
    failed = Cell("paddle", STALE)
    before = failed.module.get_flags("FLAGS_call_stack_level")
    failed.module.set_flags({"FLAGS_call_stack_level": 3})
    try:
        failed.run()
    finally:
        failed.module.set_flags(before)
    (finding,) = post_mortem("paddle", failed.error).findings
    assert (finding.node, finding.origin.lineno) == ("ExpGradNode", failed.marks["origin"])


def test_hook_from_before_the_run_is_laid_to_its_parameter(cell):
    earlier = cell("""
        weight = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        weight.register_hook(lambda grad: {}["limit"])
    """).run()
    later = cell("""
        bias = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        scaled = paddle.tanh(weight)  # <- origin
        (scaled + bias).sum().backward()
    """)
    later.names["weight"] = earlier.names["weight"]
    report = later.diagnose()
    assert later.verdicts(report) == [("raises", "origin", None)]
    assert "of weight raised KeyError('limit')" in report.findings[0].message


@pytest.mark.torch
def test_a_custom_function_that_was_given_a_name_before_the_run_has_its_line():
    earlier = Cell("torch", CUSTOM).run()
    later = Cell(
        "torch",
        """
        twice = double(torch.ones(2, requires_grad=True))  # <- origin
        twice.sum().backward()
        """,
    )
    later.names["double"] = earlier.names["double"]
    assert later.verdicts(later.diagnose()) == [("raises", "origin", None)]


def test_graph_from_before_the_run_is_said_to_be_unobserved(cell):
    earlier = cell("loss = paddle.exp(paddle.to_tensor([1.0], stop_gradient=False)).sum()").run()
    later = cell("loss.backward()")
    later.names["loss"] = earlier.names["loss"]
    assert "built before this run" in later.diagnose().notes[0]


def test_input_of_a_layer_overwritten_names_the_layer_and_the_write(cell):
    failed = cell("""
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        batch = paddle.ones([1, 2])
        loss = model(batch).sum()  # <- origin
        batch.zero_()  # <- write
        loss.backward()
    """)
    report = failed.diagnose()
    assert failed.verdicts(report) == [("raises", "origin", "write")]
    assert report.findings[0].layer == "Sequential[0]"


@pytest.mark.paddle
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("optimizer.step()", "was updated at"),
        ("hidden.register_hook(lambda grad: grad.flatten())", "with one of shape [2]"),
    ],
)
def test_wrong_gradients_that_paddle_lets_pass_get_a_note(change, said):
    report = Cell(
        "paddle",
        f"""
        layer = nn.Linear(2, 2)
        optimizer = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
        layer(paddle.ones([1, 2])).sum().backward()
        hidden = paddle.tanh(paddle.to_tensor([[1.0, 2.0]], stop_gradient=False))
        loss = layer(hidden).sum()
        {change}
        loss.backward()
        """,
    ).diagnose()
    (note,) = report.notes
    assert said in note
