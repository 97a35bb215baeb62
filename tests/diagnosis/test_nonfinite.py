import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.producers.engine.hooks import observing

LEAF = "x = paddle.to_tensor({}, stop_gradient=False)\n"


def test_a_finding_gives_the_count_the_index_the_input_and_the_parameters(diagnose):
    report = diagnose("""
        near = paddle.to_tensor([[4.0, 0.0], [0.0, 1.0]], stop_gradient=False)
        far = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        (paddle.sqrt(near * 1.0) + far).sum().backward()
    """)
    (found,), (backward,) = report.findings, report.passes
    assert found.message == (
        "SqrtGradNode turned a finite gradient into Inf "
        "(2 of 4 elements, first at [0, 1], input 0, gradient 1)."
    )
    assert (found.node, found.phase, found.reached) == (
        "SqrtGradNode",
        "derivative",
        ("near.grad",),
    )
    assert [backward.nodes[number].call for number in found.path] == ["sqrt1", "scale1", "near"]
    assert backward.nodes[found.node_id].name == "SqrtGradNode"


def test_two_harmful_lines_are_both_reported_each_with_its_own_parameter(diagnose):
    report = diagnose("""
        a, b = (paddle.to_tensor([0.0], stop_gradient=False) for _ in range(2))
        root = paddle.sqrt(a)
        power = b ** 0.25
        (root + power).backward()
    """)
    found = {finding.origin.lineno: finding.reached for finding in report.findings}
    assert found == {2: ("a.grad",), 3: ("b.grad",)}


@pytest.mark.parametrize(
    ("values", "loss", "words"),
    [
        ([0.0], "paddle.sqrt(x)", "slope of sqrt"),
        ([-1.0], "paddle.sqrt(x)", "negative number"),
        ([0.0], "paddle.log(x)", "log(0)"),
        ([0.0], "1.0 / x", "divisor is 0"),
        ([-2.0], "x ** 0.5", "negative base"),
        ([0.0], "x ** 0.3", "power below 1"),
        ([100.0], "paddle.exp(x)", "above 88.7"),
        ([1.5], "paddle.acos(x)", "between -1 and 1"),
        ([1.0], "paddle.asin(x)", "slope of asin"),
        ([0.0], "paddle.atan2(x, x)", "(0, 0)"),
        ([2.0, 2.0], "paddle.std(x)", "var()"),
        ([1e5], "x.astype('float16')", "compute this step in float32"),
        ([1.0], "x.astype('float16').astype('float32') * 1e6", "lower the loss scale"),
        ([1e30], "x * x", "range of float32"),
        ([0.0], "paddle.where(x > 0, paddle.log(x), x)", "does not protect"),
        ([1.0], "F.softmax(x + float('-inf'))", "Every position"),
        ([0.0], "x * float('inf')", "0 times Inf"),
        ([2.0], "F.binary_cross_entropy(x, x.detach() * 0)", "takes probabilities"),
        ([3e21], "paddle.sinh(x)", "reaches 3e+21: if training has diverged"),
        ([1.0], "x[x < 0].mean()", "mean of no elements"),
        ([1.0], "x.std()", "no unbiased variance"),
    ],
)
def test_a_hint_follows_the_values(finding, values, loss, words):
    assert words in finding(LEAF.format(values) + f"({loss}).sum().backward()").hint


def test_no_hint_is_given_for_a_cause_that_the_values_do_not_show(finding):
    found = finding(LEAF.format([-3.0]) + "paddle.log1p(x).backward()")
    assert "input -3" in found.message
    assert found.hint == ""


def test_a_loop_reports_its_first_bad_step_once(diagnose):
    report = diagnose("""
        model = paddle.nn.Linear(1, 1)
        optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
        for step in range(9):
            optimizer.clear_grad()
            (model(paddle.ones([1])) / (step - 3)).square().backward()
            optimizer.step()
    """)
    (found,) = report.findings
    assert (found.origin.lineno, found.pass_number) == (5, 4)
    assert [backward.number for backward in report.passes] == [4, 9]
    assert report.notes == ("5 passes after the first bad one had non-finite gradients too.",)


def test_a_parameter_spoiled_by_its_optimizer_is_laid_to_the_step(finding):
    found = finding("""
        model = paddle.nn.Linear(1, 1, bias_attr=False)
        optimizer = paddle.optimizer.SGD(1e38, parameters=model.parameters())
        for _ in range(2):
            (model(paddle.ones([1])) * 100).backward()
            optimizer.step()
    """)
    assert found.origin.lineno == 5
    assert found.message.startswith("After this write, model.weight held -Inf")


def test_a_value_from_before_the_run_is_called_that():
    weight = paddle.to_tensor([1.0, float("nan")], stop_gradient=False)
    diagnoser = Diagnoser("engine")
    with observing(diagnoser):
        doubled = weight * 2
        doubled.sum().backward()
    (found,) = diagnoser.finish().findings
    assert found.origin.line == "doubled = weight * 2"
    assert "weight already held NaN" in found.message


def test_a_graph_built_before_the_run_is_diagnosed():
    weight = paddle.to_tensor([0.0], stop_gradient=False)
    root = paddle.sqrt(weight)
    diagnoser = Diagnoser("engine")
    with observing(diagnoser):
        root.backward()
    (found,) = diagnoser.finish().findings
    assert (found.origin.line, found.reached) == ("root = paddle.sqrt(weight)", ("weight.grad",))


def test_a_forward_nan_from_before_the_run_is_not_laid_to_a_later_line():
    weight = paddle.to_tensor([-1.0], stop_gradient=False)
    loss = (paddle.sqrt(weight) * 2).sum()
    diagnoser = Diagnoser("engine")
    with observing(diagnoser):
        loss.backward()
    (found,) = diagnoser.finish().findings
    assert "no observed op" in found.message
    assert "forward pass" in found.hint


def test_grad_is_checked_at_the_inputs_that_were_asked_for(finding):
    found = finding(LEAF.format([0.0]) + "h = x * 1.0\ny = paddle.sqrt(h)\npaddle.grad(y, h)")
    assert found.origin.lineno == 3


def test_a_root_with_masked_elements_is_no_loss(diagnose):
    source = "(x + paddle.to_tensor([0.0, float('-inf')])).backward(paddle.to_tensor([1.0, 0.0]))"
    assert diagnose(LEAF.format([1.0, 2.0]) + source).findings == ()


def test_a_huge_finite_gradient_is_no_alarm(diagnose):
    report = diagnose(
        LEAF.format([1e-30, 1e-30]) + "(x * 1e30).sum().backward()", detailed_passes=0
    )
    assert report.findings == ()
    assert report.passes[0].parameters[0].gradient.norm == pytest.approx(2**0.5 * 1e30)


def test_one_skipped_step_is_only_noted_and_a_later_fault_is_still_found(diagnose):
    report = diagnose("""
        weight = paddle.create_parameter([1], "float32")
        optimizer = paddle.optimizer.SGD(0.0, parameters=[weight])
        scaler = paddle.amp.GradScaler()
        for divisor in (1.0, 0.0, 1.0):
            scaler.scale(weight / divisor).backward()
            scaler.minimize(optimizer)
            optimizer.clear_grad()
        paddle.sqrt(weight * 0).backward()
    """)
    assert [finding.origin.lineno for finding in report.findings] == [8]
    assert "skipped 1 step" in report.notes[0]
    assert "line 5" in report.notes[0]


def test_numpy_error_settings_neither_disturb_nor_are_changed(finding):
    with np.errstate(all="raise"):
        found = finding(LEAF.format([[0.0, 1e-30]]) + "(paddle.log(x) @ x.T).backward()")
        assert set(np.geterr().values()) == {"raise"}
    assert found.node == "LogGradNode"
