"""Links a tensor that is made from an array or a number to the tensors that it was read from."""

import math
import os
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sot_notebook.diagnosis.events import OpRan, Tensor
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support import bytecode
from sot_notebook.support.frames import RawStack, Site, stack_key
from sot_notebook.trace.stacks import expand

from .cuts import Lineage, merge
from .data_flow import DataFlow

_MOST_READS = 64
_NUMPY = os.path.dirname(np.__file__) + os.sep


class _HostRead(NamedTuple):
    """The latest call of `numpy()` or `item()` at one place."""

    stack: RawStack
    lineage: Lineage
    size: int
    checksum: int | None
    made_tensor_at: list[Site]
    """The calls that were seen to make a tensor of the value."""


class RoundTrips:
    """Remembers each read to the host until the parameters behind it have learned."""

    def __init__(self, reader: TensorReader, pending: Callable[[Lineage], Lineage]) -> None:
        self._reader = reader
        self._pending = pending
        self._reads: dict[object, _HostRead] = {}
        self._flow = DataFlow()
        self._answers: dict[object, tuple[bool, RawStack]] = {}

    def __bool__(self) -> bool:
        return bool(self._reads)

    def leaving(self, tensor: Tensor, lineage: Lineage, stack: RawStack) -> None:
        """The values of `tensor`, with this lineage, are read to the host at `stack`."""
        key = stack_key(stack)
        if earlier := self._reads.pop(key, None):
            lineage = merge(lineage, self._pending(earlier.lineage))
        if lineage:
            sinks = earlier.made_tensor_at if earlier else []
            summary = self._size(tensor), self._checksum(tensor)
            self._reads[key] = _HostRead(stack, lineage, *summary, sinks)
        if len(self._reads) > _MOST_READS:
            del self._reads[next(iter(self._reads))]

    def returning(self, tensor: Tensor | None, stack: RawStack) -> Lineage:
        """The lineage of host data that enters at `stack`, as `tensor` or as a bare number."""
        self.forget_learned()
        sources = [read for read in self._reads.values() if self._reaches(read, stack)]
        if not sources and tensor is not None:
            sources = self._with_same_values(tensor)
        return merge(*(self._pending(read.lineage) for read in sources))

    def of_numbers(self, event: OpRan) -> Lineage:
        """The lineage of an op's Python floats, other than the literals of its callers."""
        for value in event.inputs.values() if self._reads else ():
            # Expanded, because translated code has computed numbers among its literals.
            literals = (constant for code, _ in expand(event.stack) for constant in code.co_consts)
            if isinstance(value, float) and not any(value is literal for literal in literals):
                return self.returning(None, event.stack)
        return {}

    def forget_learned(self) -> None:
        self._reads = {key: it for key, it in self._reads.items() if self._pending(it.lineage)}

    def gaps(self) -> Iterator[str]:
        if self._answers and not bytecode.IS_KNOWN_PYTHON:
            yield (
                "This Python's bytecode is unknown, so a value that left the graph as an array or "
                "a number was followed only if it came back unchanged."
            )

    def _with_same_values(self, tensor: Tensor) -> list[_HostRead]:
        """The read of these very numbers, unless they were read in several places."""
        size = self._size(tensor)
        alike = [read for read in self._reads.values() if read.size == size]
        checksum = self._checksum(tensor) if alike else None
        same = [read for read in alike if read.checksum == checksum]
        return same if checksum is not None and len(same) == 1 else []

    def _reaches(self, read: _HostRead, stack: RawStack) -> bool:
        key = stack_key(read.stack), stack_key(stack)
        if key not in self._answers:
            source, sink, ends = (
                self._program(read.stack),
                self._program(stack),
                read.made_tensor_at,
            )
            reached = bytecode.IS_KNOWN_PYTHON and self._flow.reaches(source, sink, ends)
            # The stacks are kept so that the ids in the key stay theirs.
            self._answers[key] = reached, [*read.stack, *stack]
            ends.extend(sink if reached else ())
        return self._answers[key][0]

    def _program(self, stack: RawStack) -> list[Site]:
        """The frames of a stack, outermost first, without those of the framework and of NumPy."""
        sites = ((site, site[0].co_filename) for site in reversed([*expand(stack)]))
        return [it for it, file in sites if not (self._reader.ops.owns(file) or _NUMPY in file)]

    def _size(self, tensor: Tensor) -> int:
        return math.prod(self._reader.layout(tensor)[0])

    def _checksum(self, tensor: Tensor) -> int | None:
        """Recognises the same numbers by whatever way they travel, if they are distinctive."""
        with np.errstate(all="ignore"):
            values = self._reader.array(tensor).astype(np.float32).ravel()
        distinctive = len(set(values[:64].tolist()) - {0.0, 1.0}) >= 4
        return zlib.crc32(values.tobytes()) if distinctive else None
