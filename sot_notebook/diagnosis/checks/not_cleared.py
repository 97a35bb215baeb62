"""The `not-cleared` warning: gradients carry over from one optimizer step into the next."""

from collections import Counter
from collections.abc import Iterator

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, place
from sot_notebook.diagnosis.training.check import TrainingCheck
from sot_notebook.diagnosis.training.records import OptimizerHistory, ParameterHistory
from sot_notebook.support.frames import RawStack


class GradientsNotCleared(TrainingCheck):
    """Reads each `grad` before a pass, so it does not matter how the user clears it.

    Several passes before one step are deliberate, so only a gradient that was applied counts.
    """

    kind = "not-cleared"

    def start(self) -> None:
        self._applied: dict[ParameterHistory, RawStack | None] = {}
        """Those whose `grad` a step has used, each with the pass that has added to it since."""
        self._steps: Counter[OptimizerHistory] = Counter()
        self._latest: dict[OptimizerHistory, tuple[RawStack, list[ParameterHistory]]] = {}

    def backward_started(self, event: events.BackwardStarted) -> None:
        # A later pass may be a replay, by which time the real one has filled each `grad`.
        if event.backward.number > self.history.detailed_passes:
            self._applied.clear()
        alive = ((it, it.tensor()) for it in self._applied)
        held = ((it, self.reader.gradient(tensor)) for it, tensor in alive if tensor is not None)
        gradients = {it: gradient for it, gradient in held if gradient is not None}
        norms = self.reader.read_together((), [*gradients.values()]) if gradients else ()
        kept = (it for it, norm in zip(gradients, norms, strict=True) if norm > 0)
        self._applied = {it: self._applied[it] for it in kept}

    def backward_finished(self, event: events.BackwardFinished) -> None:
        for parameter in () if event.results else self._applied:
            if parameter.node in event.backward.gradients:
                self._applied[parameter] = event.backward.stack

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        optimizer = self.history.stepping
        if optimizer is None or self.history.passes > self.history.detailed_passes:
            return
        pairs = zip(optimizer.parameters, event.gradients, strict=True)
        used = [it for it, gradient in pairs if gradient is not None and not it.cleared_at]
        if carried := [it for it in used if self._applied.get(it)]:
            self._steps[optimizer] += 1
            self._latest[optimizer] = self._applied[carried[0]] or event.stack, carried
        self._applied.update(dict.fromkeys(used))

    def verdicts(self) -> Iterator[Verdict]:
        for optimizer, (stack, parameters) in self._latest.items():
            if self._steps[optimizer] > 1:  # Once may be the seam between two phases.
                yield self.warning(
                    f"This backward pass adds to gradients that the step at "
                    f"{place(optimizer.stack)} has already applied, so each step applies the sum "
                    f"of earlier ones too. That happened to {self.named(parameters)}.",
                    stack,
                    "Call the optimizer's zero_grad() or clear_grad() once for each step.",
                    parameters,
                )
