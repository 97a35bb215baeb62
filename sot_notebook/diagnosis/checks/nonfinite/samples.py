"""Tells which samples of a batch a NaN or an infinity came from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sot_notebook.diagnosis.events import BatchLoaded, OpRan, Tensor
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import OwnReference, WeakIdentityMap

from .origins import Mask, Origin


class Batch(NamedTuple):
    """One batch from a data loader."""

    size: int
    indices: Sequence[int] | None
    stack: RawStack


class BatchRows:
    """Follows the tensors whose first axis is still a batch's samples, in the loader's order."""

    def __init__(self, reader: TensorReader) -> None:
        self.batches: WeakIdentityMap[Batch] = WeakIdentityMap()
        """By tensor, and by the node of such a tensor."""
        self._reader = reader

    def loaded(self, event: BatchLoaded) -> None:
        shapes = [self._reader.layout(tensor)[0] for tensor in event.tensors]
        lengths = (shape[0] for shape in shapes if shape)
        size = next(lengths, 0) if event.indices is None else len(event.indices)
        batch = Batch(size, event.indices, event.stack)
        for tensor, shape in zip(event.tensors, shapes, strict=True):
            if shape[:1] == (size,):
                self.batches[tensor] = batch

    def inherit(self, target: Tensor, source: Tensor) -> None:
        self.batches.discard(target)
        if batch := self.batches.get(source):
            self.batches[target] = batch

    def written(self, target: Tensor, sources: Sequence[Tensor]) -> None:
        """A buffer that is reused holds the batch that was last copied into it, if any."""
        layout = self._reader.layout
        alike = (it for it in sources if it is not target and layout(it)[0] == layout(target)[0])
        self.inherit(target, next(alike, None))

    def op_ran(self, event: OpRan) -> None:
        if event.op.name in ("copy", "setitem") and event.outputs:
            self.written(event.outputs[0], event.tensors)
            return
        given = [(it, batch) for it in event.tensors if (batch := self.batches.get(it))]
        if not given or any(batch is not given[0][1] for _, batch in given):
            return
        source, batch = given[0]
        for output in event.outputs:
            if self._keeps_rows(event, source, output, batch.size):
                for holder in (output, *event.nodes[:1]):
                    self.batches[holder] = batch

    def place(
        self, origin: Origin, mask: Mask, holder: object, of: Tensor | None, is_data: bool = False
    ) -> None:
        """Give an origin its samples, or failing that its rows in the tensor `of`, if any."""
        if not mask.ndim or origin.deliberate:
            return
        rows = [int(row) for row in np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))]
        if origin.kind == "made" and len(rows) == len(mask) > 1:
            return  # An op that fails on every row, as on a constant feature, singles out none.
        batch = self.batches.get(holder)
        is_few, is_data = 2 * len(rows) <= len(mask), is_data or origin.node is None
        # Where the model fails on most of a batch, no sample is to blame.
        if batch and batch.size == len(mask) and (is_few or is_data):
            origin.is_in_batch = True
            origin.samples = tuple(batch.indices[row] for row in rows) if batch.indices else ()
        elif not (is_few and is_data):
            return
        origin.rows = rows
        origin.rows_of = None if of is None else OwnReference(self._reader.original(of))

    def _keeps_rows(self, event: OpRan, source: Tensor, output: Tensor, size: int) -> bool:
        before, after = self._reader.layout(source)[0], self._reader.layout(output)[0]
        roles = event.op.roles
        if after[:1] != (size,):
            return False
        if "elementwise" in roles:
            return len(before) == len(after)
        if "row by row" in roles or "pool" in event.op.name:
            return source is event.tensors[0] or event.op.name == "embedding"
        # These may act along the first axis. Its length shows that they did not, if it is unique.
        is_reordered = event.op.name == "getitem" and len(event.tensors) > 1
        return "along an axis" in roles and size not in before[1:] and not is_reordered
