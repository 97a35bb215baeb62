"""Describes a value that left the graph: where it left, and what it is to the loss."""

import enum
import weakref
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sot_notebook.diagnosis.events import CutKind, GraphNode
from sot_notebook.diagnosis.ops import OpKind, Role
from sot_notebook.trace.location import Location

_MOST_PARAMETERS = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Cut:
    """A line at which values leave the graph: one object, however often the line runs."""

    how: CutKind
    stack: tuple[Location, ...]
    node_name: str
    """The node whose result was cut off, or whose inputs were."""
    order: int
    switch: Location | None
    """Where gradients were switched off, if they were and that was seen."""
    of_parameter: bool
    """Whether the value is a parameter itself, and not computed from one."""

    @property
    def deliberate(self) -> bool:
        """Whether the user can be taken to know that gradients stop here."""
        return self.how not in ("copy", "numpy", "item")


class Use(enum.IntEnum):
    """What a cut value is to the loss, as far as the ops on it show. Of two, the larger counts."""

    OUTSIDE_GRAPH = 0
    """It has not met a differentiable op yet."""
    LOSS_ARGUMENT = 1
    """It was given to one of the framework's loss functions as it is."""
    TARGET = 2
    """The loss penalises its difference from a value in the graph."""
    FACTOR = 3
    """It multiplies a value in the graph, as a sample's weight or a contrastive key does."""
    DIFFERENCE = 4
    """It is subtracted from a value in the graph, and only linear ops have followed."""
    CHOICE = 5
    """It was rounded, chose among other values, or was copied into a parameter."""
    PREDICTION = 6
    """It is part of a prediction, or a term of the loss."""

    @property
    def suggests_mistake(self) -> bool:
        """Whether a value that ends in the loss this way is presumed to be cut by mistake."""
        return self in (Use.OUTSIDE_GRAPH, Use.DIFFERENCE, Use.PREDICTION)


class CutValue(NamedTuple):
    """The parameters behind a cut that had no gradient yet, and how the value has been used."""

    parameters: frozenset[GraphNode]
    use: Use

    def without_deleted(self) -> "CutValue":
        # A parameter that was never observed has no weak reference to show that it has gone.
        references = ((node, node.parameter) for node in self.parameters)
        kept = (n for n, it in references if not isinstance(it, weakref.ref) or it() is not None)
        return CutValue(frozenset(kept), self.use)


Lineage: TypeAlias = dict[Cut, CutValue]
"""The cut values that one tensor was computed from."""


def merge(*lineages: Lineage) -> Lineage:
    merged: Lineage = {}
    for lineage in lineages:
        for cut, value in lineage.items():
            if (other := merged.get(cut, value)) != value:
                value = CutValue(value.parameters | other.parameters, max(value.use, other.use))
            # A loop that keeps making new parameters must not fill the memory.
            is_large = len(value.parameters) > _MOST_PARAMETERS and other is not value
            merged[cut] = value.without_deleted() if is_large else value
    return merged


def with_use(lineage: Lineage, use: Use) -> Lineage:
    return {cut: CutValue(value.parameters, use) for cut, value in lineage.items()}


class OpContext(NamedTuple):
    """A differentiable op that takes a cut value. `with_` fields describe its other operands."""

    op: OpKind
    roles: frozenset[Role]
    """Those of the op, and `loss` or `class loss` if it is a part of such a function."""
    opposes_graph: bool
    """Whether the result falls with the cut value where it rises with the value in the graph."""
    with_graph: bool
    with_parameter: bool
    with_data: bool
    with_number: bool
    with_same_cut: bool


def use_after(cut: Cut, use: Use, context: OpContext) -> Use:
    """The use of a cut value after one more op."""
    roles = context.roles
    if use is Use.OUTSIDE_GRAPH:
        return _first_use(cut, context)
    if use is Use.LOSS_ARGUMENT or use >= Use.CHOICE:
        return use
    if context.with_parameter and "product" in roles:
        return Use.PREDICTION
    is_scored = "loss" in roles and context.with_data
    if use is Use.FACTOR:
        # What is squared on its way to the loss is an error, so its factors are a prediction.
        is_squared = "magnitude" in roles or (
            context.op.name == "multiply" and context.with_same_cut
        )
        return Use.PREDICTION if is_squared or (is_scored and "class loss" not in roles) else use
    # An array or a number has no known sign. In `p - c - y`, it is `y` that is the target.
    is_shifted = context.with_data or (context.with_number and use is Use.DIFFERENCE)
    if is_scored or (not cut.deliberate and "additive" in roles and is_shifted):
        return Use.PREDICTION
    is_linear = "linear" in roles or ("scaling" in roles and not context.with_graph)
    return use if is_linear else Use.TARGET


def _first_use(cut: Cut, context: OpContext) -> Use:
    roles = context.roles
    if "loss" in roles:
        return Use.LOSS_ARGUMENT
    if "additive" in roles:
        may_be_target = context.opposes_graph if cut.deliberate else not cut.of_parameter
        return Use.DIFFERENCE if may_be_target else Use.PREDICTION
    is_factor = not roles.isdisjoint(("product", "scaling"))
    is_bound = context.op.name in ("maximum", "minimum")
    is_weight = (is_factor or is_bound) and cut.deliberate and not context.with_parameter
    return Use.FACTOR if is_weight else Use.PREDICTION
