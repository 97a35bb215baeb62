"""What is known of a value that left the graph: where it left, and what it has become since."""

import enum
import weakref
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sot_notebook.diagnosis.events import GradNode, How
from sot_notebook.support.frames import RawStack
from sot_notebook.trace.location import Location

_MOST_LEAVES = 4096


@dataclass(frozen=True, slots=True, eq=False)
class Cut:
    """A line at which values leave the graph: one object, however often the line runs."""

    how: How
    stack: tuple[Location, ...]
    node: str
    """The node whose result was cut off, or whose inputs were."""
    order: int
    switch: Location | None = None
    """Where gradients were switched off, if they were and that was seen."""

    @property
    def explicit(self) -> bool:
        """Whether the user can be taken to know that gradients stop here."""
        return self.how not in ("copy", "numpy", "item")


class Role(enum.IntEnum):
    """What a cut value is to the loss, as far as the ops on it so far show."""

    LOOSE = 0
    """It has not met the graph again."""
    TARGET = 1
    """It met the graph by being compared with it."""
    WEIGHT = 2
    """It was detached on purpose, and met the graph as a factor would."""
    OPTIONAL = 3
    """It was rounded, chose among other values, or was copied into a parameter. Often it is not
    meant to learn from that, unless an optimizer holds the parameters behind it."""
    MAIN = 4
    """It is part of a prediction, or a term of the loss."""

    @property
    def needs_gradient(self) -> bool:
        return self in (Role.LOOSE, Role.OPTIONAL, Role.MAIN)


class Trail(NamedTuple):
    leaves: frozenset[GradNode]
    """The parameters behind the cut that have had no gradient."""
    role: Role


Trails: TypeAlias = dict[Cut, Trail]


def merge(into: Trails, trails: Trails) -> None:
    for cut, trail in trails.items():
        other = into.get(cut, trail)
        leaves = trail.leaves if other.leaves is trail.leaves else trail.leaves | other.leaves
        if len(leaves) > _MOST_LEAVES:  # A loop that makes new leaves must not fill the memory.
            leaves = frozenset(leaf for leaf in leaves if leaf.leaf and leaf.leaf() is not None)
        into[cut] = Trail(leaves, max(trail.role, other.role))


def pending(trails: Trails | None) -> Trails:
    """The trails behind which some parameter still has had no gradient."""
    items = trails.items() if trails else ()
    return {cut: trail for cut, trail in items if not all(leaf.fed for leaf in trail.leaves)}


def starving(trails: Trails) -> Trails:
    """The trails that needed a gradient, with the parameters that still exist to get one."""
    kept = {
        cut: Trail(frozenset(filter(_exists, trail.leaves)), trail.role)
        for cut, trail in trails.items()
        if trail.role.needs_gradient
    }
    return {cut: trail for cut, trail in kept.items() if trail.leaves}


def _exists(leaf: GradNode) -> bool:
    """A parameter that was never observed has no reference to show that it has gone."""
    return not isinstance(leaf.leaf, weakref.ref) or leaf.leaf() is not None


def optional(trails: Trails) -> Trails:
    return {cut: Trail(trail.leaves, Role.OPTIONAL) for cut, trail in trails.items()}


def stack_key(stack: RawStack) -> tuple[tuple[int, int], ...]:
    """Tells stacks apart for as long as their code objects live. Equal code is not enough."""
    return tuple((id(code), offset) for code, offset in stack)
