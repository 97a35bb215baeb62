"""Runs a tape again on copies. No code of the user's runs, and none of their tensors changes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.arguments import tensors_in
from sot_notebook.producers.autograd.attachment import Attachment
from sot_notebook.producers.autograd.entries import Entry, Slot
from sot_notebook.producers.autograd.forward import ForwardReporter
from sot_notebook.producers.autograd.tape import Tape
from sot_notebook.producers.autograd.tape_adapter import TapeAdapter
from sot_notebook.support.errors import describe_error
from sot_notebook.support.weak import WeakIdentityMap


class Replay:
    """One run of a tape. Afterwards `copies` has those of the tensors that the program holds."""

    def __init__(
        self, tape: Tape, adapter: TapeAdapter, forward: ForwardReporter, attachment: Attachment
    ) -> None:
        self.copies: WeakIdentityMap[Tensor] = WeakIdentityMap()
        self.error = ""
        """What a call raised, if one did."""
        self._tape, self._adapter = tape, adapter
        self._forward, self._attachment = forward, attachment
        self._reader = forward.reader
        self._values: dict[Slot, Tensor] = {}
        self._last_use = {slot: entry for entry in tape.entries for slot in entry.inputs}

    def run(self, is_observed: bool) -> "Replay":
        """If it `is_observed`, checks hear of it as they would have of the step itself."""
        with self._state_restored(), self._adapter.in_modes(None):
            try:
                for slot in self._tape.entered:
                    self._enter(slot, is_observed)
                for entry in self._tape.entries:
                    if is_observed or not entry.is_report:
                        self._call(entry, is_observed)
            except Exception as error:  # The step itself may have raised, or memory has run out.
                self.error = describe_error(error)
        for slot, copy in self._values.items():
            if (real := slot.real()) is not None:
                self.copies[real] = copy
                if is_observed and slot.entered is None:
                    self._forward.monitor.emit(events.TensorCopied(real, copy))
        return self

    def _enter(self, slot: Slot, is_observed: bool) -> None:
        reader, adapter, tensor = self._reader, self._adapter, slot.entered
        shares = slot.is_large and tensor is slot.real() and adapter.version(tensor) == slot.version
        copy = self._values[slot] = adapter.copy(tensor, shares, slot.is_trainable)
        if is_observed and (real := slot.real()) is not None:
            reader.originals[copy] = slot.real
            if slot.is_trainable and reader.is_trainable(real):
                adapter.stand_in(copy, real)
            if write := reader.last_write(real):
                reader.note_write(copy, write)
            self._forward.monitor.emit(events.TensorCopied(copy, real))

    def _call(self, entry: Entry, is_observed: bool) -> None:
        given, count = self._filled(entry.arguments), len(entry.arguments) - len(entry.keywords)
        args, kwargs = given[:count], dict(zip(entry.keywords, given[count:], strict=True))
        if entry.random_state is not None:
            self._adapter.set_random_state(entry.random_state)
        with ExitStack() as settings:
            settings.enter_context(self._adapter.in_modes(entry.modes))
            self._reader.replayed_site, self._forward.thread.switch = entry.site, entry.switch
            if is_observed and not entry.is_report:
                settings.enter_context(self._adapter.observed())
                settings.enter_context(self._attachment.observing_own_calls())
            result = entry.function(*args, **kwargs)
        outputs = tensors_in(result, self._reader.tensor_type)
        for slot, output in zip(entry.outputs, outputs, strict=False):
            if slot not in self._values:
                self._values[slot], self._reader.originals[output] = output, slot.real
        for slot in (*entry.inputs, *entry.outputs):
            if slot.real() is None and self._last_use.get(slot, entry) is entry:
                self._values.pop(slot, None)

    def _filled(self, value: Any) -> Any:
        kind = type(value)
        if kind is Slot:
            return self._values[value]
        if kind is tuple or kind is list:
            return kind(map(self._filled, value))
        if kind is slice:
            return slice(*self._filled((value.start, value.stop, value.step)))
        return value

    @contextmanager
    def _state_restored(self) -> Iterator[None]:
        forward = self._forward
        kept = forward.tape, forward.thread.switch, forward.thread.hidden
        random_state = self._adapter.random_state()
        forward.tape, forward.thread.hidden = None, 0
        try:
            yield
        finally:
            self._adapter.set_random_state(random_state)
            self._reader.replayed_site = None
            forward.tape, forward.thread.switch, forward.thread.hidden = kept
