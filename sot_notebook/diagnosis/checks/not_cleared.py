"""The `not-cleared` warning: gradients carry over from one optimizer step into the next."""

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
        self._carried_in: dict[OptimizerHistory, int] = {}
        """The start of the latest loop in which each optimizer applied old gradients."""
        self._latest: dict[OptimizerHistory, tuple[RawStack, list[ParameterHistory]]] = {}

    def backward_started(self, event: events.BackwardStarted) -> None:
        # By the time of a replay, the real pass has filled each `grad`.
        if event.is_replay or not self.history.is_early:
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

    def pass_measured(self, event: events.PassMeasured) -> None:
        if event.backward is None:  # What it found in each `grad` was not seen.
            self._applied.clear()

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        optimizer = self.history.stepping
        if optimizer is None or not self.history.is_early:
            return
        pairs = zip(optimizer.parameters, event.gradients, strict=True)
        used = [it for it, gradient in pairs if gradient is not None and not it.cleared_at]
        if carried := [it for it in used if self._applied.get(it)]:
            loop = self.history.loop_start
            if self._carried_in.get(optimizer) == loop:  # Once may be the seam between two loops.
                self._latest[optimizer] = self._applied[carried[0]] or event.stack, carried
            self._carried_in[optimizer] = loop
        self._applied.update(dict.fromkeys(used))

    def verdicts(self) -> Iterator[Verdict]:
        for optimizer, (stack, parameters) in self._latest.items():
            yield self.warning(
                f"This backward pass adds to gradients that the step at "
                f"{place(optimizer.stack)} has already applied, so each step applies the sum "
                f"of earlier ones too. That happened to {self.named(parameters)}.",
                stack,
                "Call the optimizer's zero_grad() or clear_grad() once for each step.",
                parameters,
            )
