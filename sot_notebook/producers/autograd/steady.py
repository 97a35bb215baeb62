"""Reports a cheap step that is like the one before by its figures alone.

A training step pushes our code out of the processor's caches, so on a small model each function
that runs once a step costs about a microsecond. This path runs few, and checks hear of its steps
in batches. Whatever it declines is reported in the ordinary way.
"""

from collections.abc import Sequence
from types import FrameType

from sot_notebook.diagnosis.events import Rates, Tensor
from sot_notebook.diagnosis.figures import IN_RANGE
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.producers.autograd.entries import Slot
from sot_notebook.producers.autograd.reader import CallSite, FrameworkReader
from sot_notebook.producers.autograd.tape import Tape


class SteadyLoop:
    """What the latest passes and optimizer steps on one tape were like."""

    def __init__(self, tape: Tape, reader: FrameworkReader, monitor: Monitor) -> None:
        self._tape, self._reader, self._monitor = tape, reader, monitor
        self._pass_site: CallSite | None = None
        self._step_site: CallSite | None = None
        self._optimizer = 0
        self._leaves: list[Slot] = []

    def learn_pass(self, caller: FrameType, was_replayed: bool) -> None:
        """Remember a healthy backward pass's call and leaves, to know the next one like it."""
        found = self._monitor.last_measures
        reached_all = found is not None and len(found.gradient_norms) == len(self._tape.leaves)
        is_simple = reached_all and not (was_replayed or (found and found.is_scaled))
        self._pass_site = self._reader.call_site(caller) if is_simple else None
        self._leaves = [*self._tape.leaves]

    def report_pass(self, roots: Sequence[Tensor], caller: FrameType) -> bool:
        """Report the pass on the tape if it is healthy and has the last one's code and leaves."""
        tape, reader = self._tape, self._reader
        if not (self._pass_site and reader.is_at(self._pass_site, caller)):
            return False
        is_alike = [*tape.leaves] == self._leaves and tape.repeats_last_step()
        if not (is_alike and self._monitor.can_defer()):
            return False
        loss, others = tape.loss_and_others(roots)
        gradients = reader.gradients([*tape.leaves.values()])[::-1]
        if loss is None or len(gradients) != len(tape.leaves):
            return False
        figures = reader.read_together([*others, loss], gradients)
        if not abs(sum(figures)) < IN_RANGE[1]:
            return False
        self._monitor.defer_pass(figures[len(others) :])
        return True

    def report_step(self, optimizer: object, rates: Rates, caller: FrameType) -> bool:
        """Report an optimizer's step, if it is like the last and comes right after such a pass."""
        tape, reader, site = self._tape, self._reader, self._step_site
        if not (site and self._optimizer == id(optimizer) and reader.is_at(site, caller)):
            self._optimizer, self._step_site = id(optimizer), reader.call_site(caller)
            return False
        if tape.entries or tape.gradients_changed or not reader.last_write_was_step:
            return False
        return self._monitor.defer_step(rates)
