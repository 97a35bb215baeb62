"""Takes checksums of one rank's parameters, which `load` compares with those of the others."""

import zlib

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.training.check import HistoryReader
from sot_notebook.trace.backward import Checksums, Replicas
from sot_notebook.trace.stacks import resolve

_INTERVAL = 100
_MOST_LATE = 32


class ReplicaRecorder(HistoryReader):
    """Sends nothing to other ranks, since a collective of ours could hang the job.

    It looks when a pass ends, by which time any averaging after the last step is over.
    """

    def start(self) -> None:
        self._names: dict[str, int] = {}
        self._early: list[Checksums] = []
        self._late: list[Checksums] = []
        self._interval = _INTERVAL

    def tolerated_delay(self) -> float:
        return -self.history.passes % self._interval

    def pass_measured(self, event: events.PassMeasured) -> None:
        is_early = event.number <= self.history.early_steps
        if not is_early and (event.number - 1) % self._interval:
            return
        alive = ((self.names.known(it.node), it.tensor()) for it in reversed(self.history.reached))
        tensors = {
            name: tensor
            for name, tensor in alive
            if name and tensor is not None and self.reader.is_readable(tensor)
        }
        found = {
            self._names.setdefault(name, len(self._names)): zlib.crc32(sample.tobytes())
            for name, sample in zip(tensors, self.reader.sample([*tensors.values()]), strict=True)
        }
        row = Checksums(event.number - 1, tuple(map(found.get, range(len(self._names)))))
        (self._early if is_early else self._late).append(row)
        if len(self._late) > _MOST_LATE:
            self._interval *= 2
            self._late = [it for it in self._late if not it.step % self._interval]

    def replicas(self) -> Replicas | None:
        if (optimizer := self.history.latest) is None:
            return None
        return Replicas(tuple(self._names), (*self._early, *self._late), resolve(optimizer.stack))
