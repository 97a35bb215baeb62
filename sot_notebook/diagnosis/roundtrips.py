"""Links a tensor made from host data to the tensors that the data was read from."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from sot_notebook.diagnosis.events import Framework, Tensor
from sot_notebook.diagnosis.flow import Flows
from sot_notebook.diagnosis.trails import Trails, merge, pending, stack_key
from sot_notebook.support.frames import RawStack, Site, is_library
from sot_notebook.trace.stacks import expand

_MOST_EXPORTS = 64


@dataclass(frozen=True, slots=True)
class _Export:
    stack: RawStack
    trails: Trails
    size: int
    fingerprint: int | None
    absorbed: list[Site]
    """The calls that were seen to make a tensor of it."""


class RoundTrips:
    """Remembers `numpy()` and `item()` calls only while a parameter behind them has no gradient."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self._exports: dict[object, _Export] = {}
        self._flows = Flows()
        self._answers: dict[object, tuple[bool, RawStack]] = {}

    def __bool__(self) -> bool:
        return bool(self._exports)

    def exported(self, tensor: Tensor, trails: Trails, stack: RawStack) -> None:
        key = stack_key(stack)
        earlier = self._exports.pop(key, None)
        if earlier is not None:
            merge(trails, pending(earlier.trails))
        if trails:
            size, fingerprint = self._size(tensor), self._fingerprint(tensor)
            absorbed = earlier.absorbed if earlier else []
            self._exports[key] = _Export(stack, trails, size, fingerprint, absorbed)
        if len(self._exports) > _MOST_EXPORTS:
            del self._exports[next(iter(self._exports))]

    def prune(self) -> None:
        """Forget the exports whose parameters have all had a gradient since."""
        self._exports = {k: export for k, export in self._exports.items() if pending(export.trails)}

    def imported(self, tensor: Tensor | None, stack: RawStack) -> Trails:
        """The trails of host data that enters at `stack`, as `tensor` or as a bare number."""
        self.prune()
        sources = [export for export in self._exports.values() if self._reaches(export, stack)]
        if not sources and tensor is not None:
            sources = self._with_same_values(tensor)
        trails: Trails = {}
        for export in sources:
            merge(trails, pending(export.trails))
        return trails

    def _with_same_values(self, tensor: Tensor) -> list[_Export]:
        """The export of these very numbers, unless they were read in several places."""
        size = self._size(tensor)
        alike = [export for export in self._exports.values() if export.size == size]
        fingerprint = self._fingerprint(tensor) if alike else None
        same = [export for export in alike if export.fingerprint == fingerprint]
        return same if fingerprint is not None and len(same) == 1 else []

    def _reaches(self, export: _Export, sink: RawStack) -> bool:
        key = stack_key(export.stack), stack_key(sink)
        if key not in self._answers:
            reached = self._flows.reaches(_users(export.stack), _users(sink), export.absorbed)
            # The stacks are kept so that the ids in the key stay theirs.
            self._answers[key] = reached, [*export.stack, *sink]
            export.absorbed.extend(_users(sink) if reached else ())
        return self._answers[key][0]

    def _size(self, tensor: Tensor) -> int:
        return math.prod(self._framework.layout(tensor)[0])

    def _fingerprint(self, tensor: Tensor) -> int | None:
        """Recognises the same numbers by whatever way they travel, if they are distinctive."""
        with np.errstate(all="ignore"):
            values = self._framework.array(tensor).astype(np.float32).ravel()
        distinctive = len(set(values[:64].tolist()) - {0.0, 1.0}) >= 4
        return zlib.crc32(values.tobytes()) if distinctive else None


def _users(stack: RawStack) -> list[Site]:
    return [site for site in reversed([*expand(stack)]) if not is_library(site[0].co_filename)]
