"""Walks a directed graph without recursion."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def breadth_first(
    roots: Iterable[_Node], following: Callable[[_Node], Iterable[_Node]]
) -> list[_Node]:
    """The roots and each node that they lead to, once, nearest first."""
    queue = list(dict.fromkeys(roots))
    seen = set(queue)
    for node in queue:
        for other in following(node):
            if other not in seen:
                seen.add(other)
                queue.append(other)
    return queue
