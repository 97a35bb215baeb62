"""Turns a framework's forward calls into the events of a `diagnosis.Monitor`."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from sot_notebook.diagnosis import Call, Monitor
from sot_notebook.diagnosis.events import Array, How, Tensor
from sot_notebook.producers.autograd import arguments
from sot_notebook.producers.autograd.arguments import Op, tensors_in
from sot_notebook.producers.autograd.attachment import calling_frame, calling_stack
from sot_notebook.producers.autograd.nodes import REGION, Node, Place
from sot_notebook.producers.autograd.reader import Reader
from sot_notebook.support.frames import RawStack
from sot_notebook.support.patches import Function
from sot_notebook.support.weak import WeakIdentityMap


class Forward:
    """Each method is called just after the thing that it reports, unless it says otherwise."""

    def __init__(self, reader: Reader, monitor: Monitor) -> None:
        self._reader = reader
        self._monitor = monitor
        self._hidden = 0
        self._aliases: WeakIdentityMap[Callable[[], Tensor | None]] = WeakIdentityMap()
        self._spoiled_statistics: WeakIdentityMap[bool] = WeakIdentityMap()
        self.switch: RawStack | None = None if reader.grad_enabled() else []
        """Where the user switched gradients off. `None` when they are on, or the engine did it."""
        self.latest_region: RawStack | None = None
        """The latest call of compiled code with gradients on."""

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """For the inside of a hook or a custom op, where leaving the graph is no fault."""
        self._hidden += 1
        try:
            yield
        finally:
            self._hidden -= 1

    def switching(self, enabled: bool) -> None:
        """Gradients are about to be switched on or off."""
        if not self._hidden and (enabled or self._reader.grad_enabled()):
            self.switch = None if enabled else calling_stack()

    def op(
        self, op: Op, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> list[Node]:
        """Returns the nodes that the call made."""
        frame, kind = calling_frame(), self._reader.tensor_type
        targets = self._targets(op, args, kwargs)
        # An optimizer's arithmetic is no part of the model. Its writes are looked up when needed.
        ignored = self._ignoring or frame.f_code.co_filename.startswith(self._reader.optimizers)
        if ignored and not targets:
            return []
        place = self._reader.place(frame)
        for target in targets:
            self._reader.note_write(target, place.stack)
        if ignored or [target for target in targets if self._wrote_parameter(target)]:
            return []
        inputs = arguments.operands(op, args, kwargs, kind)
        if op.normalises:
            inputs = self._updated(
                self._reader.running_statistics(function, args, kwargs), inputs, place
            )
        replay = (
            partial(self._replay, function, args, kwargs, inputs)
            if op.pure and not targets
            else None
        )
        outputs = targets or self._fresh(result, inputs)
        if not outputs:
            return []
        nodes = self._claim(outputs, inputs, place)
        self._report(Call(op.name, place.stack, inputs, outputs, nodes, replay))
        return nodes

    def opaque(self, name: str, place: Place, given: object, result: object) -> None:
        """A call whose ops were not seen, such as a custom op."""
        if not self._ignoring:
            inputs = _numbered(tensors_in(given, self._reader.tensor_type))
            outputs = self._fresh(result, inputs)
            self._report(
                Call(name, place.stack, inputs, outputs, self._claim(outputs, inputs, place))
            )

    def region(
        self, place: Place, given: object, result: object, claimed: Sequence[Node] = ()
    ) -> list[Node]:
        """A compiled call. Returns the nodes that it made, with those `claimed` while it ran.

        What its inputs are to the loss cannot be seen, so only the non-finite ones are reported.
        """
        if self._ignoring:
            return []
        inputs = _numbered(tensors_in(given, self._reader.tensor_type))
        outputs = self._fresh(result, inputs)
        nodes = [*self._claim(outputs, inputs, place), *claimed]
        for node in nodes:
            node.compiled = True
        if self._reader.grad_enabled():
            self.latest_region = place.stack
        suspects = {}
        if any(map(self._is_spoiled, outputs)):
            parameters = (leaf.leaf() for node in nodes for leaf in node.next if leaf.leaf)
            candidates = [*inputs.values(), *(p for p in parameters if p is not None)]
            suspects = _numbered(filter(self._is_spoiled, candidates))
        self._report(Call(REGION, place.stack, suspects, outputs, nodes))
        return nodes

    def created(self, tensor: Tensor, data: object = None) -> None:
        """A constructor made `tensor` from `data`: numbers, arrays or other tensors."""
        if self._ignoring or not self._reader.is_readable(tensor):
            return
        sources = list(tensors_in(data, self._reader.tensor_type))
        for source in sources:
            self.cut(source, "copy", tensor)
        self._monitor.created(tensor, calling_stack())

    def loaded(self, batch: object) -> None:
        """A data loader gave `batch`, which another thread or process may have made."""
        for tensor in tensors_in(batch, self._reader.tensor_type):
            self.created(tensor)

    def cut(self, tensor: Tensor, how: How, result: Tensor | None = None) -> None:
        """Values left the graph. If `tensor` itself is losing its node, report that beforehand."""
        if self._ignoring or not self._reader.is_readable(tensor):
            return
        if how == "detach" and self._is_parameter(tensor):
            self._aliases[result] = weakref.ref(tensor)
        if "float" in self._reader.layout(tensor)[1]:
            self._monitor.cut(tensor, how, calling_stack(), result)

    def overwritten(self, target: Tensor, source: object) -> None:
        """`target` took the values of `source`, by a route that autograd does not follow."""
        if not self._reader.is_readable(target):
            return
        self._reader.note_write(target, calling_stack())
        if not self._ignoring and not self._wrote_parameter(target):
            self._monitor.written(target)
            self.created(target, source)

    @property
    def _ignoring(self) -> bool:
        return bool(self._hidden) or (self.switch is None and not self._reader.grad_enabled())

    def _claim(
        self, outputs: Sequence[Tensor], inputs: Mapping[str, Tensor | float], place: Place
    ) -> list[Node]:
        return self._reader.claim(outputs, inputs, place) if self._reader.grad_enabled() else []

    def _report(self, call: Call) -> None:
        is_readable = self._reader.is_readable
        inputs = {k: v for k, v in call.inputs.items() if type(v) in (int, float) or is_readable(v)}
        if len(inputs) < len(call.inputs):
            call.inputs, call.replay = inputs, None
        call.outputs = [output for output in call.outputs if is_readable(output)]
        call.no_grad = None if self._reader.grad_enabled() else self.switch
        self._monitor.forward(call)

    def _is_spoiled(self, tensor: Tensor) -> bool:
        return self._reader.is_readable(tensor) and not math.isfinite(self._reader.norm(tensor))

    def _targets(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        if op.in_place or kwargs.get("inplace") is True:
            written = args[0] if args else next(iter(kwargs.values()), None)
        elif (written := kwargs.get("out")) is None:
            return []
        return list(filter(self._reader.is_readable, tensors_in(written, self._reader.tensor_type)))

    def _updated(
        self,
        statistics: Sequence[Tensor | None],
        inputs: Mapping[str, Tensor | float],
        place: Place,
    ) -> dict[str, Tensor | float]:
        """The other inputs. A NaN in running statistics is the call's effect, not its cause."""
        for tensor in tensors_in(statistics, self._reader.tensor_type):
            spoiled = self._is_spoiled(tensor)
            # Every later update keeps the NaN, and is not to blame for it.
            if spoiled and not self._spoiled_statistics.get(tensor):
                self._reader.note_write(tensor, place.stack)
            self._spoiled_statistics[tensor] = spoiled
        written = set(map(id, statistics))
        return {name: value for name, value in inputs.items() if id(value) not in written}

    def _fresh(self, result: object, inputs: Mapping[str, Tensor | float]) -> list[Tensor]:
        """An op with nothing to do, such as a cast to the same dtype, returns its input."""
        given = {id(value) for value in inputs.values()}
        return [t for t in tensors_in(result, self._reader.tensor_type) if id(t) not in given]

    def _is_parameter(self, tensor: Tensor) -> bool:
        node = self._reader.node(tensor) if self._reader.is_leaf(tensor) else None
        return node is not None and node.leaf is not None

    def _wrote_parameter(self, target: Tensor) -> bool:
        """Report a write to a parameter, made directly or through its `.data`."""
        alias = self._aliases.get(target)
        parameter = alias() if alias else target if self._is_parameter(target) else None
        if parameter is not None:
            self._monitor.written(parameter)
        return parameter is not None

    def _replay(
        self,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        inputs: Mapping[str, Tensor],
        values: Sequence[Array],
    ) -> Array:
        reader = self._reader
        probes = {
            id(tensor): reader.like(tensor, array)
            for tensor, array in zip(inputs.values(), values, strict=True)
        }
        args, kwargs = arguments.substituted(
            (args, kwargs), reader.tensor_type, lambda tensor: probes.get(id(tensor), tensor)
        )
        with reader.no_grad():
            (output,) = tensors_in(function(*args, **kwargs), reader.tensor_type)
        return reader.array(output)


def _numbered(tensors: Iterable[Tensor]) -> dict[str, Tensor]:
    return {f"input {position}": tensor for position, tensor in enumerate(tensors)}
