"""Decides what a cut value is to the loss, from the mathematics of the ops that it goes through."""

from typing import NamedTuple

from sot_notebook.diagnosis.checks.missing_gradient.cuts import Cut, Use
from sot_notebook.diagnosis.ops import OpKind, Role


class Meeting(NamedTuple):
    """A differentiable op, as seen from an operand that carries a cut value."""

    op: OpKind
    roles: frozenset[Role]
    """Those of the op, and `loss` or `class loss` if it is a part of such a function."""
    opposes_graph: bool
    """Whether the result falls with the cut value where it rises with the value in the graph."""
    with_graph: bool
    with_parameter: bool
    with_data: bool
    with_number: bool
    with_itself: bool


def use_after(cut: Cut, use: Use, meeting: Meeting) -> Use:
    """The use of a cut value after one more op."""
    roles = meeting.roles
    if use is Use.OUTSIDE_GRAPH:
        return _first_use(cut, meeting)
    if use is Use.LABEL or use >= Use.CHOICE:
        return use
    if meeting.with_parameter and "product" in roles:
        return Use.PREDICTION
    is_scored = "loss" in roles and meeting.with_data
    if use is Use.FACTOR:
        # What is squared on its way to the loss is an error, so its factors are a prediction.
        is_squared = "magnitude" in roles or (meeting.op.name == "multiply" and meeting.with_itself)
        return Use.PREDICTION if is_squared or (is_scored and "class loss" not in roles) else use
    # A number from the host has no sign that we know. But a true error is not shifted again.
    is_shifted = meeting.with_data or (meeting.with_number and use is Use.DIFFERENCE)
    if is_scored or (not cut.deliberate and "additive" in roles and is_shifted):
        return Use.PREDICTION
    is_linear = "linear" in roles or ("scaling" in roles and not meeting.with_graph)
    return use if is_linear else Use.TARGET


def _first_use(cut: Cut, meeting: Meeting) -> Use:
    roles = meeting.roles
    if "loss" in roles:
        return Use.LABEL
    if "additive" in roles:
        may_be_target = meeting.opposes_graph if cut.deliberate else not cut.of_parameter
        return Use.DIFFERENCE if may_be_target else Use.PREDICTION
    is_factor = not roles.isdisjoint(("product", "scaling"))
    is_bound = meeting.op.name in ("maximum", "minimum")
    is_weight = (is_factor or is_bound) and cut.deliberate and not meeting.with_parameter
    return Use.FACTOR if is_weight else Use.PREDICTION
