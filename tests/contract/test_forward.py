"""Faults that stop a run before `backward()`, and the headline of a run that has none."""

import math

import pytest

import sot_notebook
from sot_notebook.diagnosis.timeline import MOST_ENTRIES
from tests.autograd.cells import Cell


def diagnosed(producer, source):
    cell = Cell(producer, source)
    report = cell.diagnose()
    return cell.verdicts(report), report


@pytest.mark.parametrize("mode", ["paddle.enable_grad()", "paddle.no_grad()"])
def test_a_shape_error_names_its_layer_and_the_one_that_made_its_input(producer, mode):
    verdicts, report = diagnosed(
        producer,
        f"""
        model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(8, 3))
        with {mode}:
            model(paddle.randn([4, 8]))  # <- origin
        """,
    )
    assert verdicts == [("raises", "origin", None)]
    (finding,) = report.findings
    assert (finding.phase, finding.layer, finding.node) == ("forward", "Sequential[2]", "linear")
    assert "float32[4, 16] from Sequential[1]" in finding.message
    assert ("shaped by Sequential[0]" in finding.message) == ("enable" in mode)


@pytest.mark.parametrize(
    ("call", "op"),
    [
        ("scores + paddle.ones([2, 4])", "add"),
        ("F.cross_entropy(scores, paddle.to_tensor([1, 7]))", "cross_entropy"),
        ("nn.Embedding(5, 3)(paddle.to_tensor([1, 7]))", "embedding"),
        ("scores.reshape([5, 5])", "reshape"),
        ("paddle.concat([scores, paddle.ones([2, 4])])", "concat"),
    ],
)
def test_a_refused_call_is_blamed_even_if_its_input_has_a_nan(producer, call, op):
    source = f"scores = nn.Linear(2, 3)(paddle.ones([2, 2])) * float('nan')\n{call}  # <- origin"
    verdicts, report = diagnosed(producer, source)
    assert verdicts == [("raises", "origin", None)]
    assert report.findings[0].node == op


@pytest.mark.parametrize(
    "source",
    ["nn.Linear(2, 2)(paddle.ones([2])).missing", "raise KeyError(paddle.ones([2]))", "undefined"],
)
def test_an_error_of_the_users_own_is_no_finding(producer, source):
    cell = Cell(producer, f"nn.Linear(2, 1)(paddle.ones([2])).backward()\n{source}")
    report = cell.run(sot_notebook.backward_debug(on=producer)).report
    assert cell.error and not report.findings
    assert "no NaN or missing gradient in 1 backward pass" in repr(report)


def test_an_error_that_the_program_handles_is_no_finding(producer):
    source = "try:\n    paddle.ones([2]) + paddle.ones([3])\nexcept Exception:\n    pass"
    assert diagnosed(producer, source)[0] == []


@pytest.mark.parametrize(
    "test",
    [
        "not paddle.isfinite(loss)",
        "paddle.isinf(loss).any()",
        "not math.isfinite(loss.item())",
        "abs(float(loss)) == math.inf",
    ],
)
@pytest.mark.parametrize("action", ["break", "continue", "raise SystemExit"])
@pytest.mark.parametrize("scales", [(0.0, 1.0), (1.0, 0.0, 1.0)])
def test_a_loss_that_the_program_gives_up_is_explained(producer, test, action, scales):
    verdicts, report = diagnosed(
        producer,
        f"""
        import contextlib, math
        model = nn.Linear(2, 2)
        with contextlib.suppress(SystemExit):
            for scale in {scales}:
                h = (model(paddle.ones([2])) * scale).abs()
                logs = h.log()  # <- origin
                loss = -logs.mean()
                if {test}:
                    {action}
                (loss / 4).backward()
        """,
    )
    assert verdicts == [("nonfinite", "origin", None)]
    assert "No backward pass followed" in report.findings[0].message


def test_an_output_that_is_tested_before_any_loss_is_explained(producer):
    cell = Cell(
        producer,
        """
        out = (nn.Linear(2, 2)(paddle.ones([2])) - 10).sqrt()  # <- origin
        assert not paddle.isnan(out).any()
        """,
    )
    report = cell.run(sot_notebook.backward_debug(on=producer)).report
    assert cell.verdicts(report) == [("nonfinite", "origin", None)]


@pytest.mark.parametrize(
    "loss", ["F.mse_loss(p, y)", "F.l1_loss(p, y, reduction='none').sum()", "own(p, y)"]
)
def test_a_validation_loss_is_explained(producer, loss):
    verdicts, _ = diagnosed(
        producer,
        f"""
        def own(p, y):
            return ((p - y) ** 2).mean()
        model = nn.Linear(2, 1)
        own(model(paddle.ones([1, 2])), paddle.ones([1, 1])).backward()
        with paddle.no_grad():
            y = paddle.to_tensor([[-1.0]]).log()  # <- origin
            p = model(paddle.ones([1, 2]))
            {loss}
        """,
    )
    assert verdicts == [("nonfinite", "origin", None)]


@pytest.mark.parametrize(
    "harmless",
    [
        "print((p.sum() * 0 / (p.sum() * 0)).item())",
        "with paddle.no_grad():\n    paddle.isnan(p.sum() * 0 / 0)",
        "q = (p - 10).sqrt()\npaddle.where(paddle.isnan(q), p, q).sum()",
        "paddle.isnan(paddle.to_tensor([float('nan'), 1.0]))",
    ],
)
def test_a_nan_in_a_metric_or_one_that_is_replaced_is_no_finding(producer, harmless):
    source = f"p = nn.Linear(2, 2)(paddle.ones([2]))\np.sum().backward()\n{harmless}"
    assert diagnosed(producer, source)[0] == []


@pytest.mark.parametrize(
    ("framework", "call"),
    [
        pytest.param(framework, call, marks=getattr(pytest.mark, framework))
        for framework, call in [
            ("paddle", "F.binary_cross_entropy(F.sigmoid(h), paddle.ones([4, 2]))"),
            ("torch", "F.binary_cross_entropy(h.sigmoid(), torch.ones(4, 2))"),
            ("torch", "torch.distributions.Normal(h, 1.0, validate_args=True)"),
            ("torch", "torch.distributions.Categorical(logits=h, validate_args=True)"),
            ("torch", "torch.multinomial(h.softmax(-1), 1)"),
        ]
    ],
)
def test_a_call_that_refuses_a_nan_is_traced_to_the_op_that_made_it(framework, call):
    source = f"h = (nn.Linear(2, 2)({framework}.ones([4, 2])) - 10).sqrt()  # <- origin\n{call}"
    verdicts, report = diagnosed(framework, source)
    assert verdicts == [("raises", "origin", None)]
    assert report.findings[0].phase == "forward"
    assert "line 2 refused it" in report.findings[0].message


@pytest.mark.torch
@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("model.requires_grad_(False)  # <- origin\nout = model(x)", "frozen"),
        (
            "for p in model.parameters():\n p.requires_grad = False  # <- origin\nout = model(x)",
            "frozen",
        ),
        ("with torch.no_grad():  # <- origin\n out = model(x)", "switched off"),
        ("out = model(x).detach()  # <- origin", "out of the graph"),
        ("out = model(x).argmax().float()  # <- origin", "no derivative"),
        ("out = checkpoint(model, x, use_reentrant=True)  # <- origin", "reentrant"),
    ],
)
def test_a_loss_without_a_graph_is_traced_to_where_it_lost_it(forward, words):
    start = (
        "from torch.utils.checkpoint import checkpoint\nmodel, x = nn.Linear(2, 2), torch.ones(2)"
    )
    verdicts, report = diagnosed("torch", f"{start}\n{forward}\n(out * 2).sum().backward()")
    assert verdicts == [("raises", "origin", None)]
    assert words in report.findings[0].message


@pytest.mark.torch
def test_a_loss_that_never_had_a_graph_is_blamed_at_the_call():
    verdicts, _ = diagnosed("torch", "loss = torch.ones(2).sum()\nloss.backward()  # <- origin")
    assert verdicts == [("raises", "origin", None)]


@pytest.mark.parametrize("backward", ["loss.backward()", "scaler.scale(loss).backward()"])
def test_a_quiet_run_says_what_was_looked_for_and_how_it_went(producer, backward):
    _, report = diagnosed(
        producer,
        f"""
        w = paddle.to_tensor([3.0, 4.0], stop_gradient=False)
        scaler = paddle.amp.GradScaler()
        for factor in (1.0, 0.5, 0.25):
            loss = (w * w).sum() * factor
            {backward}
        """,
    )
    assert (report.timeline.steps, report.timeline.loss) == ((1, 2, 3), (25, 12.5, 6.25))
    assert (
        "no error, NaN or missing gradient in 3 backward passes.  "
        "loss 25 -> 6.25, gradient norm 10 -> 17.5  ["
    ) in repr(report)


def test_a_long_timeline_keeps_its_ends_its_extremes_and_the_bad_step():
    _, report = diagnosed(
        "engine",
        """
        w = paddle.ones([1])
        w.stop_gradient = False
        for step in range(1, 5001):
            (w * {777: 50.0, 1234: -50.0, 3333: float("inf")}.get(step, 1.0)).backward()
        """,
    )
    losses = dict(zip(report.timeline.steps, report.timeline.loss, strict=True))
    assert 400 < len(losses) <= MOST_ENTRIES
    assert [losses[step] for step in (1, 777, 1234, 3333, 5000)] == [1, 50, -50, math.inf, 1]


def test_a_sparse_gradient_is_said_to_be_unobserved(framework):
    _, report = diagnosed(
        framework, "nn.Embedding(5, 3, sparse=True)(paddle.to_tensor([1])).sum().backward()"
    )
    assert "part of the run was not observed" in repr(report)


def test_a_nan_that_no_node_sent_is_not_ruled_out(producer):
    earlier = Cell(producer, "model = nn.Linear(2, 1)\n(model(paddle.ones([2])) / 0).backward()")
    cell = Cell(producer, "model(paddle.ones([2])).backward()")
    cell.names["model"] = earlier.run().names["model"]
    report = cell.diagnose()
    assert report.has_gaps and "no observed node sent it" in report.notes[0]
