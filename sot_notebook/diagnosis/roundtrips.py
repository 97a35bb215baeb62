"""Links a tensor made from host data to the tensors that the data was read from."""

import zlib
from dataclasses import dataclass

from sot_notebook.diagnosis.cuts import Trails, merge, pending, stack_key
from sot_notebook.diagnosis.events import Framework, Tensor
from sot_notebook.diagnosis.flow import Flows
from sot_notebook.trace.stacks import RawStack, Site, expand, is_library

_MOST_EXPORTS = 64


@dataclass(frozen=True, slots=True)
class _Export:
    stack: RawStack
    trails: Trails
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
            absorbed = earlier.absorbed if earlier else []
            self._exports[key] = _Export(stack, trails, self._fingerprint(tensor), absorbed)
        if len(self._exports) > _MOST_EXPORTS:
            del self._exports[next(iter(self._exports))]

    def imported(self, tensor: Tensor | None, stack: RawStack) -> Trails:
        """The trails of host data that enters at `stack`, as `tensor` or as a bare number."""
        fingerprint = None if tensor is None else self._fingerprint(tensor)
        trails: Trails = {}
        for key, export in list(self._exports.items()):
            waiting = pending(export.trails)
            same_values = fingerprint is not None and fingerprint == export.fingerprint
            if not waiting:
                del self._exports[key]
            elif same_values or self._reaches(export, stack):
                merge(trails, waiting)
        return trails

    def _reaches(self, export: _Export, sink: RawStack) -> bool:
        key = stack_key(export.stack), stack_key(sink)
        if key not in self._answers:
            reached = self._flows.reaches(_users(export.stack), _users(sink), export.absorbed)
            # The stacks are kept so that the ids in the key stay theirs.
            self._answers[key] = reached, [*export.stack, *sink]
            export.absorbed.extend(_users(sink) if reached else ())
        return self._answers[key][0]

    def _fingerprint(self, tensor: Tensor) -> int | None:
        """Recognises the same numbers by whatever way they travel, if they are distinctive."""
        values = self._framework.array(tensor).astype("float32").ravel()
        distinctive = len(set(values[:64].tolist()) - {0.0, 1.0}) >= 4
        return zlib.crc32(values.tobytes()) if distinctive else None


def _users(stack: RawStack) -> list[Site]:
    return [site for site in reversed([*expand(stack)]) if not is_library(site[0].co_filename)]
