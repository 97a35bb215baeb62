"""Counts a run's steps, and keeps each one's loss, gradients and weights in brief."""

from collections.abc import Iterable
from dataclasses import replace

from sot_notebook.comparison.recording import Recording
from sot_notebook.comparison.summaries import divided, loss_scale, pooled, summarise
from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.fingerprint import StepTotals, Summary
from sot_notebook.trace.producer import ProducerName


class TotalsRecorder(Check):
    """Summarises each step's loss, gradients and weights. It follows no op, so it costs little."""

    explains_faults = False
    follows_ops = False

    def __init__(
        self,
        recording: Recording,
        producer: ProducerName,
        reader: TensorReader,
        names: ParameterNames,
    ) -> None:
        super().__init__(reader, names)
        self._recording = recording
        self._producer = producer
        self._scales: WeakIdentityMap[float] = WeakIdentityMap()

    def loss_scaled(self, event: events.LossScaled) -> None:
        self._scales[event.scaled] = loss_scale(self.reader, event)

    def backward_started(self, event: events.BackwardStarted) -> None:
        recording = self._recording
        step = recording.passes = recording.passes + 1
        recording.activity[self._producer] += 1
        if recording.keeps_totals(step):
            loss = self._pooled(event.roots)
            loss = loss and divided(loss, next(filter(None, map(self._scales.get, event.roots)), 1))
            line = recording.user_line(event.backward.stack, self.reader.ops)
            recording.totals[step] = StepTotals(step, loss, backward_at=line)

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        if (totals := self._recording.totals.get(self._recording.passes)) is not None:
            self._recording.totals[totals.step] = replace(
                totals,
                gradients=self._pooled(event.gradients),
                updated_at=self._recording.user_line(event.stack, self.reader.ops),
            )

    def parameters_updated(self, event: events.ParametersUpdated) -> None:
        if (totals := self._recording.totals.get(self._recording.passes)) is not None:
            weights = self._pooled(event.parameters)
            self._recording.totals[totals.step] = replace(totals, weights=weights)

    def _pooled(self, tensors: Iterable[events.Tensor | None]) -> Summary | None:
        reader, known = self.reader, self._recording.just_summarised
        dense = (it for it in tensors if it is not None and reader.is_readable(it))
        return pooled([known.get(id(it)) or summarise(reader, it, to_pool=True) for it in dense])
