"""Lets large tensors die while a segment is recorded, as they would in plain Python.

A segment keeps a Variable for every value, and with it the value. A chain of large ops would
otherwise need the memory of all its intermediates at once.
"""

from collections.abc import Iterable

from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.interpreter.frame import Frame
from sot_notebook.engine.translator.segment import Segment
from sot_notebook.engine.translator.variables import Operation, Variable

_LARGE = 1 << 16
"""In elements."""


class Lifetimes:
    """Tracks the large tensors that a segment holds, to release those that the program drops."""

    def __init__(self, segment: Segment) -> None:
        self._lines = segment.lines
        self._seen = 0
        self._holders: set[Variable] = set()
        """Large results, and the tuples and bound methods that they are part of."""

    def release_dropped(self, frames: Iterable[Frame]) -> None:
        """Release the large tensors that the program no longer refers to.

        Call it between instructions, when all that the program has is in frames or objects.
        """
        for line in self._lines[self._seen :]:
            if isinstance(line, Operation):
                value = line.result.value
                if issubclass(type(value), Tensor) and value.size > _LARGE:
                    self._holders.add(line.result)
            elif isinstance(line, Variable) and not self._holders.isdisjoint(line.parts or ()):
                self._holders.add(line)
        self._seen = len(self._lines)
        if not self._holders:
            return
        # What was put into an object is not followed any further.
        self._holders -= _with_parts(each for each in self._holders if each.stored)
        held = _with_parts(each for frame in frames for each in (*frame.locals, *frame.stack))
        for variable in self._holders - held:
            variable.value = None
        self._holders &= held


def _with_parts(variables: Iterable[Variable]) -> set[Variable]:
    found = list(variables)
    for variable in found:
        found += variable.parts or ()
    return set(found)
