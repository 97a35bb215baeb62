"""What a producer reports to while a fingerprint is taken."""

from functools import partial

from sot_notebook.comparison.recorder import Recorder
from sot_notebook.comparison.recording import Recording
from sot_notebook.comparison.totals import TotalsRecorder
from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.faults import FaultGuard
from sot_notebook.trace.producer import ProducerName


class Listener(Diagnoser):
    """A diagnoser whose only checks are the two recorders."""

    def __init__(self, recording: Recording, producer: ProducerName) -> None:
        super().__init__(producer)
        self._recording = recording

    def monitor(self, reader: TensorReader) -> Monitor:
        # The second counts the steps, so the first sees a pass start in the step that led to it.
        kinds = Recorder, TotalsRecorder
        recorders = [partial(kind, self._recording, self.producer) for kind in kinds]
        return Monitor(reader, recorders, FaultGuard(self._give_up), note=self.note)

    def note(self, sentence: str) -> None:
        self._recording.notes[self.producer, sentence] = None

    def _give_up(self, fault: str) -> None:
        self._recording.has_gaps = True
        self._recording.activity[self.producer] += 1
        self.note(
            f"The fingerprint stopped early on a fault of its own, {fault}. "
            "Your code ran on unchanged."
        )
