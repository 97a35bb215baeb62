"""A tape of one training step's framework calls, from which the step can be replayed.

The tape refers to the results of calls by slot, and so keeps no activation alive. It holds only
the tensors that entered the step: the batch, parameters and buffers.
"""

import math
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from types import FrameType
from typing import Any

from sot_notebook.diagnosis.check import place
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.arguments import OpCall, tensors_in
from sot_notebook.producers.autograd.entries import PLAIN, Entry, Slot, draws
from sot_notebook.producers.autograd.reader import CallSite, FrameworkReader
from sot_notebook.producers.autograd.tape_adapter import TapeAdapter
from sot_notebook.support.frames import RawStack, calling_frame
from sot_notebook.support.patches import Function, Outcome
from sot_notebook.support.weak import OwnReference, WeakIdentityMap

_MOST_SCALARS = 256
_LARGE = 1 << 20
"""Elements. A whole dataset, for one, is too large to copy for a replay."""
_OF_GRADIENTS = Entry(print, [], (), CallSite([]), None, None)
"""Stands for a call on gradients, such as clipping, which is not recorded."""


class ThreadState(threading.local):
    """What each thread of a run is in the middle of."""

    hidden = 0
    """How many hooks and custom ops, whose own calls are not reported."""
    switch: RawStack | None = None
    """Where the user switched gradients off. None if they are on, or the framework did it."""


class _NotDataError(Exception):
    """An argument, such as a generator or a callback, makes a call unsafe to repeat."""


class Tape:
    """Records the calls of one thread.

    A call that cannot be repeated is left out, and its results enter the step like any other
    tensor. If it is a part of the graph that cannot be done, and `refuse` is told why. `cut` is
    called where the tape must start afresh.
    """

    def __init__(
        self,
        reader: FrameworkReader,
        adapter: TapeAdapter,
        state: ThreadState,
        refuse: Callable[[str], None],
        cut: Callable[[], None],
    ) -> None:
        self.refuse = refuse
        self.length_limit = 0
        """At this length `cut` is called."""
        self.gradients_changed = False
        self.thread: int | None = threading.get_ident()
        """The thread whose calls it records. None while it is suspended, and once it is closed."""
        self._last_step: Sequence[Entry] = ()
        """The entries of the step before, which `add_usual` fills in again where it can."""
        self.entered: list[Slot] = []
        self._reader, self._adapter, self._state, self._cut = reader, adapter, state, cut
        self._tensors = partial(tensors_in, kind=reader.tensor_type)
        self._of_gradients: WeakIdentityMap[bool] = WeakIdentityMap()
        """The gradients and what is computed from them. Holding them would double their memory."""
        self._entered_before: WeakIdentityMap[Slot] = WeakIdentityMap()
        self._is_closed = False
        self.clear()

    def close(self) -> None:
        self._is_closed, self.thread, self._last_step = True, None, ()
        self.clear()

    def keep_as_last_step(self) -> None:
        self._last_step = self.entries

    def clear(self) -> None:
        for slot in self.entered:
            slot.entered = None
        self.entered = []
        self.entries: list[Entry] = []
        self.leaves: dict[Slot, Tensor] = {}
        """The tensors in which the step's gradients accumulate."""
        self.scalars: dict[Slot, Tensor] = {}
        """The results that may be losses, without their history."""
        self.has_finiteness_test = False
        self._slots: dict[int, Slot] = {}
        """By id, which may have passed to another tensor since."""
        self._by_address: dict[int, list[Slot]] = {}
        self._addressed = 0
        """How many of the entered tensors are in that table, which only a write needs."""

    def __contains__(self, tensor: Tensor) -> bool:
        return self._slot(tensor) is not None

    def stacks(self) -> list[RawStack]:
        """Where the program made each call."""
        return _stacks(self.entries)

    def repeats_last_step(self) -> bool:
        """Whether the step before made its calls at the same places, and in the same order."""
        return self.entries == self._last_step or self.stacks() == _stacks(self._last_step)

    def loss_and_others(self, roots: Sequence[Tensor]) -> tuple[Tensor | None, list[Tensor]]:
        """The root of a pass if that is one number, and the other results that may be losses."""
        if len(roots) != 1 or not self._adapter.is_float_scalar(loss := roots[0]):
            return None, [*self.scalars.values()]
        return loss, [copy for slot, copy in self.scalars.items() if slot.real() is not loss]

    def has_open_graph(self) -> bool:
        """Whether a result that needs a gradient is still alive."""
        live = (slot.real() for entry in reversed(self.entries) for slot in entry.outputs)
        return any(it is not None and self._has_history(it) for it in live)

    def add_usual(
        self, function: Function, args: Any, kwargs: Any, result: object, frame: FrameType
    ) -> bool:
        """Record a call that `is_usual`, after it has returned. This does most of the recording.

        Return False if the call needs `begin` and `end` after all.
        """
        if self.thread != threading.get_ident() or self._state.hidden:
            return True
        position, given, slots = len(self.entries), [*args, *kwargs.values()], self._slots
        entry = self._last_step[position] if position < len(self._last_step) else None
        if (
            entry is None
            or entry.function is not function
            or entry.keywords != (*kwargs,)
            or len(entry.arguments) != len(given)
            or not self._reader.is_at(entry.site, frame)
        ):
            return self._add_new(function, args, kwargs, result, frame)
        leaves = len(self.leaves)
        for index, value in enumerate(given):
            if type(value) in PLAIN:
                continue
            if (slot := slots.get(id(value))) is None or slot.real() is not value:
                slot = entry.arguments[index]
                if type(slot) is Slot and slot.real() is value and self._can_enter(slot, value):
                    self._admit(slot, value)
                elif type(value) in (list, tuple) and PLAIN.issuperset(map(type, value)):
                    slot = value[:]
                elif type(value) in self._adapter.constants:
                    slot = value
                else:
                    return self._add_new(function, args, kwargs, result, frame)
            given[index] = slot
        # A parameter that enters where it did before shows that the layer is the same.
        may_differ = entry.site.layer_id and len(self.leaves) == leaves
        if may_differ and not self._reader.is_in_layer(entry.site, frame):
            return self._add_new(function, args, kwargs, result, frame)
        entry.arguments, entry.switch = given, self._state.switch
        entry.modes = self._adapter.modes()
        if type(result) is self._reader.tensor_type and not entry.gives_scalar:
            if (slot := slots.get(id(result))) is None or slot.real() is not result:
                slot = slots[id(result)] = Slot(OwnReference(result))
            entry.outputs = (slot,)
            self.entries.append(entry)
        else:
            self.end(entry, result)
        return True

    def begin(self, call: OpCall, is_repeatable: bool = True) -> Entry | None:
        """Call this just before a call, and if it gives an entry, `end` just after."""
        if len(self.entries) >= self.length_limit:
            self._cut()
            if self._is_closed:
                return None
        new: dict[Slot, Tensor] = {}
        try:
            entry = self._entry(call.function, call.args, call.kwargs, calling_frame(), new)
        except _NotDataError:
            return self._leave_out(call, is_unsafe=True)
        if not is_repeatable:
            return self._leave_out(call, is_unsafe=True)
        written = call.written
        targets = () if written is None else [*self._tensors(written)]
        if new or targets:
            strangers = [tensor for slot, tensor in new.items() if not slot.is_reusable]
            if not all(map(self._adapter.can_copy, strangers)):
                return self._leave_out(call, is_unsafe=True)
            if self._of_gradients.has_any(strangers) and not self._is_in_graph(call):
                self.gradients_changed |= self._of_gradients.has_any(targets)
                self._leave_out(call)
                return _OF_GRADIENTS
            # A graph that was built before the tape began will be missed by a pass through it.
            if any(map(self._has_history, strangers)) or self._updates_state(targets, entry):
                return self._leave_out(call)
            if obstacle := self._obstacle(new):
                self.refuse(f"{obstacle}, for the call at {place(entry.site.stack)}")
                return None
            self._admit_all(new)
            if not all(map(self.writing, targets)):
                return self._leave_out(call)
        name, roles = call.traits.op
        if draws(name):
            entry.random_state = self._adapter.random_state()
        if "finiteness test" in roles:
            self.has_finiteness_test = True
        return entry

    def end(self, entry: Entry, result: object) -> None:
        is_tensor = type(result) is self._reader.tensor_type
        outputs = [result] if is_tensor else [*self._tensors(result)]
        if entry is _OF_GRADIENTS:
            for output in outputs:
                self.mark_gradient(output)
        elif outputs or result is None:  # Any other only answered a question.
            entry.outputs = [self._slot(it) or self._new_result(entry, it) for it in outputs]
            self.entries.append(entry)

    def note(self, report: Function, *args: object) -> None:
        """Have a replay call `report`, with copies for the tensors among `args`."""
        new: dict[Slot, Tensor] = {}
        entry = self._entry(report, args, {}, calling_frame(), new)
        if all(self._adapter.can_copy(it) and not self._has_history(it) for it in new.values()):
            entry.is_report = True
            self._admit_all(new)
            self.entries.append(entry)

    def add_pass(self, call: partial[Any]) -> None:
        """End the tape with the backward pass that has just run, which only a replay needs."""
        new: dict[Slot, Tensor] = {}
        self.entries.append(self._entry(call.func, call.args, call.keywords, calling_frame(), new))
        self._admit_all(new)

    def enter(self, tensor: Tensor) -> None:
        """The tensor has got its values by a route that is not on the tape."""
        self._slots.pop(id(tensor), None)

    def hooking(self, tensor: Tensor) -> None:
        """The program is about to put a gradient hook on a tensor."""
        if (slot := self._entered_before.get(tensor)) is not None:
            slot.is_reusable = False

    def mark_gradient(self, tensor: Tensor) -> None:
        if tensor not in self._of_gradients:
            self._of_gradients[tensor] = True

    def add_leaf(self, tensor: Tensor) -> None:
        """A result on the tape has just been told to collect a gradient."""
        slot = self._slot(tensor)
        if slot and self._reader.is_trainable(tensor) and self._reader.is_leaf(tensor):
            self.leaves[slot] = tensor

    def writing(self, target: Tensor) -> bool:
        """Save what is about to be overwritten. Return False if the tape was cut instead."""
        if not self._adapter.can_copy(target):
            return True
        for slot in self.entered[self._addressed :]:
            self._by_address.setdefault(self._adapter.address(slot.entered), []).append(slot)
        self._addressed = len(self.entered)
        slots = self._by_address.pop(self._adapter.address(target), ())
        if any(self._adapter.is_parameter(slot.entered) for slot in slots):
            self._cut()  # Saving parameters in every step would double their memory.
            return False
        for slot in slots:
            slot.entered = self._adapter.copy(slot.entered, False, False)
        return True

    def _add_new(
        self, function: Function, args: Any, kwargs: Any, result: object, frame: FrameType
    ) -> bool:
        """Record a usual call that the last step did not make at this point."""
        new: dict[Slot, Tensor] = {}
        try:
            entry = self._entry(function, args, kwargs, frame, new)
        except _NotDataError:
            return False
        is_fit = all(slot.is_reusable or self._is_data(it) for slot, it in new.items())
        if not (is_fit and entry.inputs) or self._obstacle(new):
            return False
        if len(self.entries) >= self.length_limit:
            return False
        self._admit_all(new)
        self.end(entry, result)
        return True

    def _slot(self, tensor: Tensor) -> Slot | None:
        slot = self._slots.get(id(tensor))
        return slot if slot is not None and slot.real() is tensor else None

    def _leave_out(self, call: OpCall, is_unsafe: bool = False) -> Entry | None:
        is_refused = is_unsafe and self._is_in_graph(call)
        targets = [*filter(self._reader.is_readable, self._tensors(call.written))]
        stack = self._reader.call_site(calling_frame()).stack if is_refused or targets else []
        if is_refused:
            self.refuse(f"{call.traits.op.name} at {place(stack)} cannot be run again safely")
        for target in targets:
            self.writing(target)
            self.enter(target)
            self._reader.note_write(target, stack)
        return None

    def _is_data(self, tensor: Tensor) -> bool:
        is_plain = not self._reader.is_trainable(tensor) and tensor not in self._of_gradients
        return is_plain and self._adapter.can_copy(tensor)

    def _is_in_graph(self, call: OpCall) -> bool:
        given = self._tensors([call.args, call.kwargs])
        return self._reader.grad_enabled() and any(map(self._reader.is_trainable, given))

    def _has_history(self, tensor: Tensor) -> bool:
        return self._reader.is_trainable(tensor) and not self._reader.is_leaf(tensor)

    def _updates_state(self, targets: Sequence[Tensor], entry: Entry) -> bool:
        """Whether a write is like an optimizer's or a moving average's, and no part of the step."""
        if not targets or any(map(self._adapter.is_parameter, targets)):
            return bool(targets)
        given = (slot.real() for slot in entry.inputs)
        sources = (it for it in given if not any(it is target for target in targets))
        is_known = any(target in self for target in targets)
        return not is_known and all(map(self._adapter.is_parameter, sources))

    def _obstacle(self, entering: dict[Slot, Tensor]) -> str:
        leaves = [tensor for slot, tensor in entering.items() if slot.is_trainable]
        if not (leaves and self._reader.grad_enabled()):
            return ""
        is_hooked = any(map(self._adapter.has_hook, leaves))
        return "a parameter has a hook" if is_hooked else self._adapter.obstacle()

    def _can_enter(self, slot: Slot, tensor: Tensor) -> bool:
        """Whether the slot from an earlier step is free, and true of its tensor still."""
        is_free = slot.is_reusable and slot.entered is None
        return is_free and slot.is_trainable == self._reader.is_trainable(tensor)

    def _admit(self, slot: Slot, tensor: Tensor) -> None:
        """Let a tensor enter the step."""
        self._slots[id(tensor)], slot.entered = slot, tensor
        self.entered.append(slot)
        if slot.is_large:
            slot.version = self._adapter.version(tensor)
        if slot.is_trainable:
            self.leaves[slot] = tensor

    def _admit_all(self, entering: dict[Slot, Tensor]) -> None:
        adapter = self._adapter
        for slot, tensor in entering.items():
            if not slot.is_reusable:
                is_parameter = adapter.is_parameter(tensor) and not adapter.has_hook(tensor)
                is_constant = not (slot.is_trainable or tensor in self._of_gradients)
                slot.is_reusable, self._entered_before[tensor] = is_parameter or is_constant, slot
                slot.is_large = math.prod(self._reader.layout(tensor)[0]) > _LARGE
            self._admit(slot, tensor)

    def _entry(
        self, function: Function, args: Any, kwargs: Any, frame: FrameType, new: dict[Slot, Tensor]
    ) -> Entry:
        """The tensors that have not entered the step yet are put in `new`."""
        given = self._template([*args, *kwargs.values()], new)
        site, modes = self._reader.call_site(frame), self._adapter.modes()
        return Entry(function, given, (*kwargs,), site, self._state.switch, modes)

    def _template(self, values: Iterable[Any], new: dict[Slot, Tensor]) -> list[Any]:
        made: list[Any] = []
        for value in values:
            kind = type(value)
            if kind in PLAIN:
                made.append(value)
            elif issubclass(kind, self._reader.tensor_type):
                made.append(self._slot(value) or self._entering(value, new))
            elif kind is tuple or kind is list:
                made.append(kind(self._template(value, new)))
            elif kind is slice:
                made.append(slice(*self._template((value.start, value.stop, value.step), new)))
            elif issubclass(kind, self._adapter.constants):
                made.append(value)
            else:
                raise _NotDataError
        return made

    def _entering(self, tensor: Tensor, new: dict[Slot, Tensor]) -> Slot:
        slot = self._entered_before.get(tensor)
        if slot is None or not self._can_enter(slot, tensor):
            same = (slot for slot, other in new.items() if other is tensor)
            slot = next(same, None) or Slot(OwnReference(tensor))
            slot.is_trainable = self._reader.is_trainable(tensor)
        new[slot] = tensor
        return slot

    def _new_result(self, entry: Entry, tensor: Tensor) -> Slot:
        slot, adapter = Slot(OwnReference(tensor)), self._adapter
        self._slots[id(tensor)] = slot
        if adapter.is_float_scalar(tensor) and (entry.gives_scalar or adapter.can_copy(tensor)):
            entry.gives_scalar = True
            may_be_loss = self._reader.is_trainable(tensor) or not self._reader.grad_enabled()
            if may_be_loss and len(self.scalars) < _MOST_SCALARS:
                self.scalars[slot] = adapter.copy(tensor, True, False)
        return slot


def _stacks(entries: Iterable[Entry]) -> list[RawStack]:
    return [entry.site.stack for entry in entries if not entry.is_report]


def untaped(tape: Tape | None) -> Generator[None, Outcome, Outcome]:
    """For a watcher to `yield from`: what happens inside the watched call stays off the tape."""
    if tape is None:
        return (yield)
    thread, tape.thread = tape.thread, None
    try:
        return (yield)
    finally:
        tape.thread = thread
