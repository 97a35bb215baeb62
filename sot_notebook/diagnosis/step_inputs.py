"""Keeps weak references to the tensors that entered the training step that is running."""

from collections.abc import Iterable

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.weak import WeakValueMap


class StepInputs(Check):
    """Listens as a check does, for `BadStep.inputs`: what a step used that has no history."""

    def __init__(self, reader: TensorReader, names: ParameterNames) -> None:
        super().__init__(reader, names)
        self._batches: WeakValueMap[Tensor] = WeakValueMap()
        self._of_last_pass: WeakValueMap[Tensor] = WeakValueMap()
        self._since: WeakValueMap[Tensor] = WeakValueMap()

    def batch_loaded(self, event: events.BatchLoaded) -> None:
        self._add(self._batches, event.tensors)

    def op_ran(self, event: events.OpRan) -> None:
        self._add(self._since, (*event.tensors, *event.given))

    def pass_measured(self, event: events.PassMeasured) -> None:
        self._of_last_pass, self._since = self._since, WeakValueMap()

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        self._since = WeakValueMap()  # Clipping and logging are no part of the next step.

    def tensors(self) -> tuple[Tensor, ...]:
        """Those of the last pass that the program still holds, a loader's first."""
        reader, used = self.reader, self._of_last_pass.values()
        frozen = {id(it) for model in reader.models() for _, it in reader.parameters(model)}
        found = {id(it): it for it in (*self._batches.values(), *used)}
        return tuple(tensor for key, tensor in found.items() if key not in frozen)

    def _add(self, kept: WeakValueMap[Tensor], tensors: Iterable[Tensor]) -> None:
        for tensor in map(self.reader.original, tensors):
            if not self.reader.is_trainable(tensor):
                kept[id(tensor)] = tensor
