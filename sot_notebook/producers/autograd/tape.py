"""A tape of one training step's framework calls, from which the step can be replayed.

The tape refers to the results of calls by slot, and so keeps no activation alive. It holds only
the tensors that entered the step: the batch, parameters and buffers.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from threading import get_ident
from types import FrameType
from typing import Any

from sot_notebook.diagnosis.check import place
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.producers.autograd.arguments import FunctionTraits, OpCall, tensors_in
from sot_notebook.producers.autograd.reader import CallSite, FrameworkReader
from sot_notebook.producers.autograd.tape_adapter import TapeAdapter
from sot_notebook.support.frames import RawStack, calling_frame
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import OwnReference, WeakIdentityMap

_PLAIN = frozenset({int, float, bool, complex, str, type(None), type(...), range})
_RANDOM = re.compile(
    "rand|dropout|normal|uniform|gauss|bernoulli|nomial|poisson|gamma|dirichlet|exponential|"
    "geometric|cauchy|gumbel|rrelu|attention|attn|rnn|lstm|gru|fractional|shuffle|sample"
)
_MOST_SCALARS = 256


@dataclass(slots=True, eq=False)
class Slot:
    """Stands for a tensor on the tape."""

    real: Callable[[], Tensor | None]
    entered: Tensor | None = None
    """For a tensor that no taped call made: the tensor, or a copy from before a write to it."""
    is_trainable: bool = False
    version: int = 0


@dataclass(slots=True, eq=False)
class Entry:
    """One call. Slots stand for the tensors among its arguments."""

    function: Function
    args: Any
    kwargs: Any
    inputs: list[Slot]
    site: CallSite
    switch: RawStack | None
    """Where gradients were switched off, if they were."""
    modes: Any
    random_state: Any = None
    outputs: Sequence[Slot] = ()
    is_report: bool = False
    """Whether it is a call of our own, which reports a tensor and computes nothing."""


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
        switch: Callable[[], RawStack | None],
        refuse: Callable[[str], None],
        cut: Callable[[], None],
    ) -> None:
        self.refuse = refuse
        self.length_limit = 0
        """At this length `cut` is called."""
        self.gradients_changed = False
        self._reader, self._adapter, self._switch, self._cut = reader, adapter, switch, cut
        self._tensors = partial(tensors_in, kind=reader.tensor_type)
        self._thread: int | None = get_ident()
        self._of_gradients: WeakIdentityMap[bool] = WeakIdentityMap()
        """The gradients and what is computed from them. Holding them would double their memory."""
        self._parameters: WeakIdentityMap[bool] = WeakIdentityMap()
        """Those that have entered a step before, and so are known to be fit for a tape."""
        self._is_closed = False
        self.clear()

    def close(self) -> None:
        self._is_closed, self._thread = True, None
        self.clear()

    def clear(self) -> None:
        self.entries: list[Entry] = []
        self.entered: list[Slot] = []
        self.leaves: list[Tensor] = []
        """The tensors in which the step's gradients accumulate."""
        self.scalars: list[Tensor] = []
        """The results that may be losses, without their history."""
        self.has_finiteness_test = False
        self._slots: dict[int, Slot] = {}
        """By id, which may have passed to another tensor since."""
        self._by_address: dict[int, list[Slot]] = {}
        self._addressed = 0
        """How many of the entered tensors are in that table, which only a write needs."""

    def __contains__(self, tensor: Tensor) -> bool:
        return self._slot(tensor) is not None

    @property
    def is_recording(self) -> bool:
        return self._thread == get_ident()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        thread, self._thread = self._thread, None
        try:
            yield
        finally:
            self._thread = thread

    def has_open_graph(self) -> bool:
        """Whether a result that needs a gradient is still alive."""
        live = (slot.real() for entry in reversed(self.entries) for slot in entry.outputs)
        return any(it is not None and self._has_history(it) for it in live)

    def add_usual(
        self, function: Function, args: Any, kwargs: Any, result: object, frame: FrameType
    ) -> bool:
        """Record a call that `is_usual`, after it has returned. This does most of the recording.

        Return False if its arguments or its result need `begin` and `end` after all.
        """
        tensor_type, slots, inputs = self._reader.tensor_type, self._slots, []
        if type(result) is not tensor_type or len(self.entries) >= self.length_limit:
            return False
        new: dict[int, Slot] = {}
        given = [*args, *kwargs.values()]
        for position, value in enumerate(given):
            if (kind := type(value)) in _PLAIN:
                continue
            if (slot := slots.get(id(value))) is None or slot.real() is not value:
                if value in self._parameters or (kind is tensor_type and self._is_data(value)):
                    is_trainable = self._reader.is_trainable(value)
                    slot = new.setdefault(id(value), Slot(OwnReference(value), value, is_trainable))
                elif (kind is list or kind is tuple) and _PLAIN.issuperset(map(type, value)):
                    given[position] = kind(value)
                    continue
                else:
                    return False
            given[position] = slot
            inputs.append(slot)
        if not inputs or (new and self._obstacle(new.values())):
            return False
        if new:
            self._admit(new.values())
        named = dict(zip(kwargs, given[len(args) :], strict=True)) if kwargs else kwargs
        site, modes = self._reader.call_site(frame), self._adapter.modes()
        entry = Entry(function, given[: len(args)], named, inputs, site, self._switch(), modes)
        entry.outputs = [self._slot_of_result(result)]
        self.entries.append(entry)
        return True

    def begin(self, call: OpCall, is_repeatable: bool = True) -> Entry | None:
        """Call this just before a call, and if it gives an entry, `end` just after."""
        if len(self.entries) >= self.length_limit:
            self._cut()
            if self._is_closed:
                return None
        new: dict[int, Slot] = {}
        try:
            entry = self._entry(call.function, call.args, call.kwargs, new)
        except _NotDataError:
            return self._leave_out(call, is_unsafe=True)
        if not is_repeatable:
            return self._leave_out(call, is_unsafe=True)
        written = call.written
        targets = () if written is None else [*self._tensors(written)]
        if new or targets:
            entering = [slot.entered for slot in new.values()]
            strangers = self._parameters.missing(entering)
            if not all(map(self._adapter.can_copy, strangers)):
                return self._leave_out(call, is_unsafe=True)
            if self._of_gradients.has_any(strangers) and not self._is_in_graph(call):
                self.gradients_changed |= self._of_gradients.has_any(targets)
                self._leave_out(call)
                return _OF_GRADIENTS
            # A graph that was built before the tape began will be missed by a pass through it.
            if any(map(self._has_history, strangers)) or self._updates_state(targets, entry):
                return self._leave_out(call)
            if obstacle := self._obstacle(new.values()):
                self.refuse(f"{obstacle}, for the call at {place(entry.site.stack)}")
                return None
            self._admit(new.values())
            for parameter in filter(self._adapter.is_parameter, strangers):
                self._parameters[parameter] = True
            if not all(map(self.writing, targets)):
                return self._leave_out(call)
        name, roles = call.traits.op
        if _draws(name):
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
            entry.outputs = [*map(self._slot_of_result, outputs)]
            self.entries.append(entry)

    def note(self, report: Function, *args: object) -> None:
        """Have a replay call `report`, with copies for the tensors among `args`."""
        new: dict[int, Slot] = {}
        entry = self._entry(report, args, {}, new)
        entering = [slot.entered for slot in new.values()]
        if all(self._adapter.can_copy(it) and not self._has_history(it) for it in entering):
            entry.is_report = True
            self._admit(new.values())
            self.entries.append(entry)

    def add_pass(self, call: OpCall) -> None:
        """End the tape with the backward pass that has just run, which only a replay needs."""
        new: dict[int, Slot] = {}
        entry = self._entry(call.function, call.args, call.kwargs, new)
        self._admit(new.values())
        self.entries.append(entry)

    def enter(self, tensor: Tensor) -> None:
        """The tensor has got its values by a route that is not on the tape."""
        self._slots.pop(id(tensor), None)

    def mark_gradient(self, tensor: Tensor) -> None:
        if tensor not in self._of_gradients:
            self._of_gradients[tensor] = True

    def add_leaf(self, tensor: Tensor) -> None:
        """A result on the tape has just been told to collect a gradient."""
        if tensor in self and self._reader.is_trainable(tensor) and self._reader.is_leaf(tensor):
            self.leaves.append(tensor)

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

    def _updates_state(self, targets: Sequence[Tensor], entry: Entry) -> bool:
        """Whether a write is like an optimizer's or a moving average's, and no part of the step."""
        if not targets or any(map(self._adapter.is_parameter, targets)):
            return bool(targets)
        given = (slot.real() for slot in entry.inputs)
        sources = (it for it in given if not any(it is target for target in targets))
        is_known = any(target in self for target in targets)
        return not is_known and all(map(self._adapter.is_parameter, sources))

    def _obstacle(self, entering: Iterable[Slot]) -> str:
        for slot in entering if self._reader.grad_enabled() else ():
            if slot.is_trainable and (obstacle := self._adapter.obstacle(slot.entered)):
                return obstacle
        return ""

    def _admit(self, slots: Iterable[Slot]) -> None:
        """Let tensors enter the step."""
        for slot in slots:
            tensor = slot.entered
            slot.version, self._slots[id(tensor)] = self._adapter.version(tensor), slot
            self.entered.append(slot)
            if slot.is_trainable:
                self.leaves.append(tensor)

    def _has_history(self, tensor: Tensor) -> bool:
        return self._reader.is_trainable(tensor) and not self._reader.is_leaf(tensor)

    def _entry(
        self, function: Function, args: Iterable[Any], kwargs: dict[str, Any], new: dict[int, Slot]
    ) -> Entry:
        """The slots of tensors that have none yet are put in `new`, by the tensors' ids."""
        inputs: list[Slot] = []
        args = self._template(args, inputs, new)
        kwargs = dict(zip(kwargs, self._template(kwargs.values(), inputs, new), strict=True))
        site = self._reader.call_site(calling_frame())
        return Entry(function, args, kwargs, inputs, site, self._switch(), self._adapter.modes())

    def _template(
        self, values: Iterable[Any], inputs: list[Slot], new: dict[int, Slot]
    ) -> list[Any]:
        made: list[Any] = []
        for value in values:
            kind = type(value)
            if kind in _PLAIN:
                made.append(value)
            elif issubclass(kind, self._reader.tensor_type):
                slot = self._slot(value) or new.get(id(value))
                if slot is None:
                    is_trainable = self._reader.is_trainable(value)
                    slot = new[id(value)] = Slot(OwnReference(value), value, is_trainable)
                inputs.append(slot)
                made.append(slot)
            elif kind is tuple or kind is list:
                made.append(kind(self._template(value, inputs, new)))
            elif kind is slice:
                made.append(
                    slice(*self._template((value.start, value.stop, value.step), inputs, new))
                )
            elif issubclass(kind, self._adapter.constants):
                made.append(value)
            else:
                raise _NotDataError
        return made

    def _slot_of_result(self, tensor: Tensor) -> Slot:
        if id(tensor) in self._slots and (known := self._slot(tensor)):
            return known
        slot, adapter = Slot(OwnReference(tensor)), self._adapter
        self._slots[id(tensor)] = slot
        if adapter.is_float_scalar(tensor) and len(self.scalars) < _MOST_SCALARS:
            may_be_loss = self._reader.is_trainable(tensor) or not self._reader.grad_enabled()
            if may_be_loss and adapter.can_copy(tensor):
                self.scalars.append(adapter.copy(tensor, True, False))
        return slot


_OF_GRADIENTS = Entry(print, (), {}, [], CallSite([]), None, None)
"""Stands for a call on gradients, such as clipping, which is not recorded."""


def is_usual(traits: FunctionTraits) -> bool:
    """Whether nothing need be noted of a call before it runs, nor of what it is."""
    name, roles = traits.op
    return not (traits.is_in_place or _draws(name) or "finiteness test" in roles)


@lru_cache(maxsize=4096)
def _draws(op: str) -> bool:
    """Whether an op may draw random numbers. One that is missed here fails the trial replay."""
    return bool(_RANDOM.search(op))
