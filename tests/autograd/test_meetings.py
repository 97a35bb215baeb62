"""Two non-finite gradients meet in one op, and only one of them goes on to a parameter."""

import pytest

from tests.autograd.cells import Cell

# `padded` is a constant 0, then the parameter's 0 and 3.
CELL = """
weight = paddle.to_tensor([0.0, 3.0], stop_gradient=False)
padded = paddle.concat([paddle.zeros([1]), weight])
{moved}
padding = paddle.sqrt({harmless})  # <- harmless
lengths = paddle.sqrt({harmful})  # <- origin
{then}
loss = padding.sum() + lengths.sum()
{backward}
"""
MOVES = {
    "slices": ("y = padded", "y[:1]", "y[1:]"),
    "elements": ("y = padded", "y[0]", "y[1]"),
    "steps": ("y = padded[::-1]", "y[::2]", "y[1:2]"),
    "repeated indices": ("y = padded[[1, 0, 0, 2]]", "y[1:]", "y[:1]"),
    "mask": ("y = padded[padded < 1]", "y[:1]", "y[1:]"),
    "split": ("a, b = paddle.split(padded, [1, 2])", "a", "b"),
    "unbind": ("a, b, c = paddle.unbind(padded)", "a", "b"),
    "stack": ("y = paddle.stack([padded, padded]).T", "y[0]", "y[1:, 1]"),
    "reshape": ("y = padded.tile([2]).reshape([3, 2]).flatten()", "y[3]", "y[4]"),
    "roll": ("y = padded.roll(1).flip(0)", "y[1:]", "y[:1]"),
    "gather": ("y = padded.gather(paddle.to_tensor([1, 0]))", "y[1:]", "y[:1]"),
}


def meeting(framework, moved, harmless, harmful, then="", backward="loss.backward()"):
    source = CELL.format(
        moved=moved, harmless=harmless, harmful=harmful, then=then, backward=backward
    )
    cell = Cell(framework, source)
    return cell, cell.diagnose()


@pytest.mark.paddle
@pytest.mark.parametrize("move", MOVES)
def test_only_the_gradient_that_got_through_is_blamed(move):
    cell, report = meeting("paddle", *MOVES[move])
    assert cell.verdicts(report) == [("nonfinite", "origin", None)]
    assert "may be harmless" not in report.findings[0].message


@pytest.mark.paddle
def test_elements_are_followed_under_grad_too():
    cell, report = meeting("paddle", *MOVES["steps"], backward="paddle.grad(loss, weight)")
    assert cell.verdicts(report) == [("nonfinite", "origin", None)]


@pytest.mark.paddle
def test_indices_are_taken_as_they_were_in_the_forward_pass():
    moved = "order = [1, 0]; y = padded[order]"
    cell, report = meeting("paddle", moved, "y[1:]", "y[:1]", then="order.reverse()")
    assert cell.verdicts(report) == [("nonfinite", "origin", None)]


@pytest.mark.parametrize(
    "framework", [pytest.param(f, marks=getattr(pytest.mark, f)) for f in ("paddle", "torch")]
)
def test_where_elements_cannot_be_followed_neither_line_is_named_as_certain(framework):
    cell, report = meeting(framework, "y = padded.cumsum(0)", "y[:1]", "y[1:]")
    messages = {finding.origin.lineno: finding.message for finding in report.findings}
    assert set(messages) == set(cell.marks.values())
    for line, other in (sorted(messages), sorted(messages, reverse=True)):
        assert "This line may be harmless" in messages[line]
        assert f"line {other}," in messages[line]


@pytest.mark.torch
@pytest.mark.parametrize(
    "join", ["torch.stack(rows, 1)", "torch.cat([r[:, None] for r in rows], 1)"]
)
def test_a_wide_join_is_repeated_once_and_each_piece_keeps_its_own_origin(join, monkeypatch):
    from sot_notebook.producers.torch.backward.repeated_nodes import RepeatedNode

    run, repeated = RepeatedNode._run, []
    monkeypatch.setattr(
        RepeatedNode, "_run", lambda self, given: repeated.append(self._joins) or run(self, given)
    )
    cell = Cell(
        "torch",
        f"""
        weights = [torch.zeros(2, requires_grad=True) for _ in range(41)]
        rows = [torch.zeros(2), *weights]
        joined = {join}
        padding = joined[:, 0].sqrt()
        one = joined[1, 1].sqrt()  # <- one
        rest = joined[:, 3:].sqrt()  # <- rest
        (padding.sum() + one + rest.sum() + joined.sum()).backward()
        """,
    )
    report = cell.diagnose()
    reached = {finding.origin.lineno: set(finding.reached) for finding in report.findings}
    assert reached == {
        cell.marks["one"]: {"weights[0].grad"},
        cell.marks["rest"]: {f"weights[{n}].grad" for n in range(2, 41)},
    }
    assert sum(repeated) == 1
