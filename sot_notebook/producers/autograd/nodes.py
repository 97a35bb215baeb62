"""Stand-ins for a framework's GradNodes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sot_notebook.diagnosis import GradNode
from sot_notebook.diagnosis.events import reachable
from sot_notebook.support.frames import RawStack

REGION = "compiled region"
"""The op of a call that went through the framework's compiler."""

_Native = TypeVar("_Native")


@dataclass(slots=True, eq=False)
class Node(GradNode):
    freed_by: RawStack | None = None
    """The backward call that released what the node had saved."""
    compiled: bool = False
    """Whether its stack ends at a call of compiled code, short of the line that made it."""


@dataclass(slots=True)
class Place:
    """Where a forward call was made."""

    stack: RawStack
    layer: str = ""


def mirror(
    start: _Native,
    known: Callable[[_Native], Node | None],
    describe: Callable[[_Native], Node],
    following: Callable[[_Native], Iterable[_Native]],
) -> list[Node]:
    """Describe `start` and each node behind it that is not known yet. `describe` makes it known."""
    fresh = [] if known(start) else [(start, describe(start))]
    for native, node in fresh:
        targets = []
        for other in following(native):
            record = known(other)
            if record is None:
                record = describe(other)
                fresh.append((other, record))
            targets.append(record)
        node.next = targets
    return [node for _, node in fresh]


def behind(
    roots: Iterable[_Native], following: Callable[[_Native], Iterable[_Native]]
) -> list[_Native]:
    """Each of the framework's own nodes that a gradient could get to, nearest first."""
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for native in queue:
        unseen = [other for other in dict.fromkeys(following(native)) if other not in seen]
        seen.update(unseen)
        queue += unseen
    return queue


def graph(roots: Sequence[GradNode]) -> list[Node]:
    """The nodes behind `roots`, nearest first."""
    return [node for node in reachable(roots) if isinstance(node, Node)]


def sender_of(
    node: GradNode, roots: Sequence[GradNode], entered: Sequence[GradNode]
) -> GradNode | None:
    """The last node to send `node` a gradient, or else the nearest that could have."""
    candidates = itertools.chain(reversed(entered), graph(roots))
    return next((other for other in candidates if node in other.next), None)


def unidentified() -> Node:
    """Stands for the node that failed, when nothing shows which one that was."""
    return Node("an unidentified node", "", [])
