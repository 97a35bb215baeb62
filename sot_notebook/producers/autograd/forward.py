"""Turns a framework's forward calls into events."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from typing import Any

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import place
from sot_notebook.diagnosis.events import Array, CutKind, GraphNode, Operands, Tensor
from sot_notebook.diagnosis.monitor import Monitor
from sot_notebook.diagnosis.ops import COMPILED_REGION, OpKind
from sot_notebook.producers.autograd import arguments
from sot_notebook.producers.autograd.arguments import OpCall, tensors_in
from sot_notebook.producers.autograd.reader import CallSite, FrameworkReader
from sot_notebook.producers.autograd.tape import Tape, ThreadState
from sot_notebook.support.frames import calling_frame
from sot_notebook.support.weak import OwnReference, WeakIdentityMap

FORWARD_CALLS = "Forward calls"
UNREADABLE = (
    "Some tensors or gradients cannot be read, such as sparse or nested ones, so a NaN in them was "
    "not looked for."
)


class ForwardReporter:
    """Reports a framework's forward calls. Each method is called just after the call."""

    def __init__(self, reader: FrameworkReader, monitor: Monitor) -> None:
        self.reader = reader
        self.thread = ThreadState()
        self.thread.switch = None if reader.grad_enabled() else []
        self.monitor = monitor
        self.tape: Tape | None = None
        """The tape that is being kept, if any."""
        self._emit = monitor.emit
        self._tensors = partial(tensors_in, kind=reader.tensor_type)
        self._parameter_of_alias: WeakIdentityMap[Callable[[], Tensor | None]] = WeakIdentityMap()
        self._was_nonfinite: WeakIdentityMap[bool] = WeakIdentityMap()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Report nothing meanwhile: inside a hook or a custom op, leaving the graph is no fault."""
        self.thread.hidden += 1
        try:
            yield
        finally:
            self.thread.hidden -= 1

    def switching(self, enabled: bool) -> None:
        """Gradients are about to be switched on or off."""
        if not self.thread.hidden and (enabled or self.reader.grad_enabled()):
            self.thread.switch = None if enabled else self.reader.calling_stack()

    def op(self, call: OpCall, result: Any, site: CallSite | None = None) -> list[GraphNode]:
        """Report an op and its in-place writes. Return the nodes that it made."""
        reader, frame, traits = self.reader, calling_frame(), call.traits
        targets = list(filter(reader.is_readable, self._tensors(call.written)))
        # An optimizer's arithmetic is no part of the model. Its writes are looked up when needed.
        ignored = self._ignoring or frame.f_code.co_filename.startswith(reader.optimizer_folder)
        if ignored and not targets:
            return []
        site = site or reader.call_site(frame)
        for target in targets:
            reader.note_write(target, site.stack)
        if ignored:
            return []
        inputs = call.operands(reader.tensor_type)
        if parameters := [it for it in map(self._parameter, targets) if it is not None]:
            for parameter in parameters:
                self._emit(events.TensorWritten(parameter, [*self._tensors([*inputs.values()])]))
            return []
        if traits.keeps_statistics:
            inputs = self._without_statistics(call, inputs, site)
        replay = partial(self._replay, call, inputs) if traits.is_pure and not targets else None
        outputs = targets or self._fresh(result, inputs)
        nodes = self._new_nodes(outputs, inputs, site)
        self._report(traits.op, site, inputs, outputs, nodes, replay)
        return nodes

    def opaque(self, name: str, site: CallSite, given: object, result: object) -> None:
        """A call whose ops were not seen, such as a custom op."""
        if not self._ignoring:
            inputs = _numbered(self._tensors(given))
            outputs = self._fresh(result, inputs)
            op = OpKind(name, self.reader.ops.kind(name).roles & {"checkpoint"})
            self._report(op, site, inputs, outputs, self._new_nodes(outputs, inputs, site))

    def region(
        self, site: CallSite, given: object, result: object, made_inside: Sequence[GraphNode] = ()
    ) -> list[GraphNode]:
        """A compiled call. Return the nodes that it made.

        Its finite inputs are left out, since nothing shows whether a detached one is a target.
        """
        if self._ignoring:
            return []
        inputs = _numbered(self._tensors(given))
        outputs = self._fresh(result, inputs)
        nodes, suspects = [*self._new_nodes(outputs, inputs, site), *made_inside], {}
        for node in nodes:
            node.compiled = True
        if any(map(self.is_nonfinite, outputs)):
            parameters = (it.parameter() for node in nodes for it in node.next if it.parameter)
            candidates = [*inputs.values(), *(p for p in parameters if p is not None)]
            suspects = _numbered(filter(self.is_nonfinite, candidates))
        self._report(COMPILED_REGION, site, suspects, outputs, nodes, given=inputs.values())
        return nodes

    def created(self, tensor: Tensor, data: object = None) -> None:
        """A constructor made `tensor` from numbers, arrays or other tensors."""
        if tape := self.recording_tape:
            tape.enter(tensor)
            tape.note(self._created, tensor)
        self._created(tensor, data)

    def loaded(
        self, tensors: list[Tensor], indices: list[int] | None, tables: Sequence[Tensor] = ()
    ) -> None:
        """A data loader gave a batch. Its tensors may be known to hold rows of these `tables`."""
        if tape := self.recording_tape:
            tape.note(self.loaded, tensors, indices, list(tables))
        stack, readable = self.reader.calling_stack(), [*filter(self.reader.is_readable, tensors)]
        for tensor, table in zip_longest(tensors, tables[: len(tensors)]):
            if table is not None and not self._ignoring and self.is_nonfinite(tensor):
                self.opaque("DataLoader", CallSite(stack), table, tensor)
            else:
                self._created(tensor)
        self._emit(events.BatchLoaded(readable, indices, stack))

    def cannot_replay(self, what: str) -> None:
        """The program is about to run something of which a tape can make no record."""
        if (tape := self.recording_tape) and self.reader.grad_enabled():
            tape.refuse(f"{what} at {place(self.reader.calling_stack())}")

    def hooking(self, tensor: Tensor) -> None:
        """The program is about to put a gradient hook on a tensor."""
        if self.tape is not None:
            self.tape.hooking(tensor)
        self.cannot_replay("a hook is put on a tensor")

    def copied(self, data: object, target: Tensor) -> None:
        """The tensors in `data` were copied to `target`, without their history."""
        for source in self._tensors(data):
            self.cut(source, "copy", target)

    def cut(self, tensor: Tensor, how: CutKind, result: Tensor | None = None) -> None:
        """Values left the graph. If `tensor` itself is losing its node, report that beforehand."""
        if result is None and (tape := self.recording_tape) and tensor in tape:
            tape.note(self.cut, tensor, how)
        if self._ignoring or not self.reader.is_readable(tensor):
            return
        if how == "detach" and self._parameter(tensor) is tensor:
            self._parameter_of_alias[result] = OwnReference(tensor)
        if "float" in self.reader.layout(tensor)[1]:
            self._emit(events.GraphCut(tensor, how, self.reader.calling_stack(), result))

    def freezing(self, tensor: Tensor) -> None:
        """A leaf is about to stop asking for a gradient."""
        if not self.thread.hidden and self.reader.is_trainable(tensor):
            self._emit(events.TensorFrozen(tensor, self.reader.calling_stack()))

    def gradient_assigned(self, gradient: Tensor) -> None:
        """The program sets a parameter's `grad`."""
        if (tape := self.recording_tape) and self.reader.is_readable(gradient):
            tape.gradients_changed = True
            if self.monitor.is_paused:
                self.reader.note_write(gradient, self.reader.calling_stack())

    def overwriting(self, target: Tensor) -> None:
        """Call this before what `overwritten` reports."""
        if tape := self.recording_tape:
            tape.writing(target)

    def overwritten(self, target: Tensor, source: object) -> None:
        """`target` took the values of `source`, by a route that autograd does not follow."""
        if (tape := self.recording_tape) and not self.reader.is_trainable(target):
            tape.enter(target)
            tape.note(self.overwritten, target, [*self._tensors(source)])
        if self.reader.is_readable(target):
            self.reader.note_write(target, self.reader.calling_stack())
        if self.reader.is_readable(target) and not self._ignoring:
            parameter = self._parameter(target)
            self._emit(events.TensorWritten(target if parameter is None else parameter))
            self._created(target, source) if parameter is None else self.copied(source, parameter)

    def is_nonfinite(self, tensor: Tensor) -> bool:
        return self.reader.is_readable(tensor) and not math.isfinite(self.reader.norm(tensor))

    @property
    def recording_tape(self) -> Tape | None:
        """The tape, if it is to have the calls that this thread is making."""
        tape = self.tape
        is_recording = tape is not None and tape.thread == threading.get_ident()
        return tape if is_recording and not self.thread.hidden else None

    def _created(self, tensor: Tensor, data: object = None) -> None:
        if not self._ignoring and self.reader.is_readable(tensor):
            self.copied(data, tensor)
            self._emit(events.TensorCreated(tensor, self.reader.calling_stack()))

    @property
    def _ignoring(self) -> bool:
        thread = self.thread
        is_hidden = thread.hidden > 0 or self.monitor.is_paused
        return is_hidden or (thread.switch is None and not self.reader.grad_enabled())

    def _new_nodes(self, outputs: list[Tensor], inputs: Operands, at: CallSite) -> list[GraphNode]:
        return self.reader.new_nodes(outputs, inputs, at) if self.reader.grad_enabled() else []

    def _report(
        self,
        op: OpKind,
        site: CallSite,
        inputs: Operands,
        outputs: Sequence[Tensor],
        nodes: Sequence[GraphNode],
        replay: events.Replay | None = None,
        given: Iterable[Tensor] = (),
    ) -> None:
        is_readable = self.reader.is_readable
        kept = {k: v for k, v in inputs.items() if type(v) in (int, float) or is_readable(v)}
        replay = replay if len(kept) == len(inputs) else None
        no_grad = None if self.reader.grad_enabled() else self.thread.switch
        readable = list(filter(is_readable, outputs))
        # A compiler that is tracing may call compiled code on tensors that have no values.
        if nodes and not readable and op is not COMPILED_REGION:
            self.monitor.note(UNREADABLE)
        if outputs or op is COMPILED_REGION:
            details = replay, no_grad, site.layer, [*filter(is_readable, given)]
            self._emit(events.OpRan(op, site.stack, kept, readable, nodes, *details))

    def _without_statistics(self, call: OpCall, inputs: Operands, site: CallSite) -> Operands:
        """The other inputs. A NaN in running statistics is the call's effect, not its cause."""
        statistics = self.reader.running_statistics(call.function, call.args, call.kwargs)
        for tensor in self._tensors(statistics):
            is_nonfinite = self.is_nonfinite(tensor)
            # Every later update keeps the NaN, and is not to blame for it.
            if is_nonfinite and not self._was_nonfinite.get(tensor):
                self.reader.note_write(tensor, site.stack)
            self._was_nonfinite[tensor] = is_nonfinite
        written = set(map(id, statistics))
        return {name: value for name, value in inputs.items() if id(value) not in written}

    def _fresh(self, result: object, inputs: Operands) -> list[Tensor]:
        """An op with nothing to do, such as a cast to the same dtype, returns its input."""
        given = {id(value) for value in inputs.values()}
        return [tensor for tensor in self._tensors(result) if id(tensor) not in given]

    def _parameter(self, tensor: Tensor) -> Tensor | None:
        """The tensor if it is a trainable parameter, or the one whose `.data` it is."""
        if alias := self._parameter_of_alias.get(tensor):
            return alias()
        node = self.reader.node(tensor) if self.reader.is_leaf(tensor) else None
        return tensor if node is not None and node.parameter is not None else None

    def _replay(self, call: OpCall, inputs: Operands, values: Sequence[Array]) -> Array:
        reader, pairs = self.reader, zip(inputs.values(), values, strict=True)
        probes = {id(tensor): reader.like(tensor, array) for tensor, array in pairs}
        args, kwargs = arguments.substituted(
            (call.args, call.kwargs), reader.tensor_type, lambda it: probes.get(id(it), it)
        )
        with reader.no_grad():
            (output,) = self._tensors(call.function(*args, **kwargs))
        return reader.array(output)


def _numbered(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {f"input {position}": tensor for position, tensor in enumerate(tensors)}
