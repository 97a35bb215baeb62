"""Listens to one framework's events, and writes a summary of each tensor into a `Recording`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sot_notebook.comparison.recording import Draft, Recording, Site
from sot_notebook.comparison.summaries import (
    divided,
    faint_shares,
    is_unchanged,
    loss_scale,
    summarise,
)
from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check
from sot_notebook.diagnosis.events import GraphNode, Tensor
from sot_notebook.diagnosis.ops import COMPILED_REGION
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack, calling_stack
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.fingerprint import EntryKind, Summary
from sot_notebook.trace.producer import ProducerName

_RESHAPES = frozenset({"reshape", "view", "flatten", "squeeze", "unsqueeze", "contiguous", "clone"})
_FROM_GRADIENTS = ("gradient", "adjusted gradient")


class _Known(NamedTuple):
    """The entry that holds a tensor's values, and the write to its memory that came before."""

    entry: int
    write: RawStack | None
    passes: int


class Recorder(Check):
    """Summarises every result, gradient and update in the steps that are kept in full."""

    explains_faults = False

    def __init__(
        self,
        recording: Recording,
        producer: ProducerName,
        reader: TensorReader,
        names: ParameterNames,
    ) -> None:
        super().__init__(reader, names)
        self.follows_ops = recording.keeps_in_full(1)
        self._recording = recording
        self._entries = recording.entries
        self._producer = producer
        self._known: WeakIdentityMap[_Known] = WeakIdentityMap()
        self._by_value: dict[tuple[object, ...], int] = {}
        self._outputs: WeakIdentityMap[list[int]] = WeakIdentityMap()
        """By node, the entries of its outputs. A parameter's node has that of its present value."""
        self._parameters: dict[int, GraphNode] = {}
        self._gradients: dict[int, int] = {}
        """By entry, its gradient in the latest pass."""
        self._scaled: WeakIdentityMap[tuple[int, float]] = WeakIdentityMap()
        """For a scaled loss: the entry of the loss itself, and the factor."""
        self._scale = 1.0
        self._is_in_pass = False
        self._is_updating = False
        """Whether a pass has ended, and no op has joined a graph since."""
        self._backward_at: RawStack = []
        self._stepped_at: RawStack = []
        self._applied: dict[int, tuple[int, tuple[float, ...]]] = {}
        """By the id of a parameter, what `_as_applied` gave for its gradient."""
        recording.namers.append(self._parameter_names)

    def op_ran(self, event: events.OpRan) -> None:
        if (event.nodes or event.layer) and not self._is_in_pass:
            self._is_updating &= not event.nodes
            self.follows_ops = self._keeps_forward()
        if not (self.follows_ops and event.outputs):
            return
        site, written = self._site(event.stack, event.layer), set(map(id, event.outputs))
        tensors = [*(event.given or event.tensors), *_parameters_inside(event)]
        # What an in-place op overwrote can no longer be read.
        known = (self._known.get(it) if id(it) in written else None for it in tensors)
        inputs = [it.entry for it in known if it]
        read = [it for it in tensors if id(it) not in written]
        if self._keeps_forward():
            inputs += (self._entry_of(it, site) for it in read)
        else:  # Only the last step's update is still to be kept.
            found = (self._by_value.get(_value(summarise(self.reader, it))) for it in read)
            inputs += (index for index in found if index is not None)
        is_adjusting = not event.nodes and any(
            self._entries[index].kind in _FROM_GRADIENTS for index in inputs
        )
        kind: EntryKind = "adjusted gradient" if is_adjusting else "result"
        if not (is_adjusting or self._keeps_forward()):
            return
        for position, output in enumerate(event.outputs):
            index = self._add(
                kind,
                event.op.name,
                self._result_summary(event.op.name, inputs, output),
                site,
                output,
                inputs=tuple(inputs),
                output=position,
                is_custom=bool(event.nodes) and event.nodes[0].custom,
                computed_in=self.reader.computes_in(output, event.op),
            )
            self._remember(output, index)
            if event.nodes and (node := self.reader.node(output)) is not None:
                self._outputs.get_or_make(node, lambda _: []).append(index)
        self._recording.numerics.count(event.op.name, self._entries[index].summary.dtype)

    def tensor_created(self, event: events.TensorCreated) -> None:
        if self.follows_ops and self._keeps_forward():
            summary = summarise(self.reader, event.tensor, two_sided=True)
            index = self._add("data", "data", summary, self._site(event.stack), event.tensor)
            self._remember(event.tensor, index)

    def graph_cut(self, event: events.GraphCut) -> None:
        known, is_detach = self._known.get(event.tensor), event.how in ("detach", "stop_gradient")
        if self.follows_ops and known and is_detach and event.result is not None:
            entry = self._entries[known.entry]
            if entry.kind == "result" and self._keeps_forward():
                site = self._site(event.stack, entry.site.layer)
                index = self._add("result", "detach", entry.summary, site, inputs=(known.entry,))
                self._remember(event.result, index)

    def tensor_written(self, event: events.TensorWritten) -> None:
        known, node = self._known.get(event.target), self.reader.node(event.target)
        if node is None or node.parameter is None:
            source = next(filter(None, map(self._known.get, event.sources)), None)
            layout = self.reader.layout(event.target)
            if source and self._entries[source.entry].summary.shape == layout[0]:
                self._remember(event.target, source.entry)
            else:
                self._known.discard(event.target)
        elif self.follows_ops and self._is_updating and known:
            self._updated(event.target, known.entry, "update by hand", calling_stack())
        else:
            self._known.discard(event.target)

    def loss_scaled(self, event: events.LossScaled) -> None:
        known = self._known.get(event.scaled) if self.follows_ops else None
        if known and (inputs := self._entries[known.entry].inputs):
            self._scaled[event.scaled] = inputs[0], loss_scale(self.reader, event)

    def backward_started(self, event: events.BackwardStarted) -> None:
        self.follows_ops &= self._keeps_forward()
        self._backward_at, self._gradients, self._scale = event.backward.stack, {}, 1.0
        for root in event.roots if self.follows_ops else ():
            scaled = self._scaled.get(root)
            index, self._scale = scaled or (
                self._entry_of(root, self._site(self._backward_at)),
                1.0,
            )
            self._entries[index].is_loss = True
        self._is_in_pass, self._recording.just_summarised = True, {}

    def needs_gradient(self, node: GraphNode) -> bool:
        return node in self._outputs or node.parameter is not None

    def gradient_received(self, event: events.GradientReceived) -> None:
        if self.follows_ops and (subject := self._subject(event.port, event.gradient)) is not None:
            self._add_gradient(subject, event.gradient, self._entries[subject].op, None)

    def gradient_hooked(self, event: events.GradientHooked) -> None:
        if self.follows_ops and (subject := self._subject(event.port, event.gradient)) is not None:
            self._add_gradient(subject, event.gradient, "hook", event.port[0].hooked_at)

    def backward_finished(self, event: events.BackwardFinished) -> None:
        self._is_in_pass, self._is_updating = False, True
        if not self.follows_ops and self._recording.keeps_in_full(self._recording.passes + 1):
            # Tensors have changed unseen, and this step's update is not to be kept.
            self._known.clear()
            self._outputs.clear()
            self.follows_ops, self._is_updating = True, False

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        self._stepped_at, self._applied, self._recording.just_summarised = event.stack, {}, {}
        pairs = zip(event.parameters, event.gradients, strict=True)
        for parameter, gradient in pairs if self.follows_ops else ():
            if self._is_dense(gradient) and parameter in self._known:
                self._applied[id(parameter)] = self._as_applied(parameter, gradient)

    def parameters_updated(self, event: events.ParametersUpdated) -> None:
        summaries = self._recording.just_summarised = {}
        for parameter in event.parameters if self.follows_ops else ():
            known, applied = self._known.get(parameter), self._applied.get(id(parameter))
            if known and applied:
                self._updated(parameter, known.entry, "optimizer step", self._stepped_at, *applied)
                summaries[id(parameter)] = self._entries[-1].summary

    def _keeps_forward(self) -> bool:
        return self._is_in_pass or self._recording.keeps_in_full(self._recording.passes + 1)

    def _site(self, stack: RawStack, layer: str = "") -> Site:
        return self._recording.site(stack, layer, self.reader.ops)

    def _is_dense(self, tensor: Tensor | None) -> bool:
        return tensor is not None and self.reader.is_readable(tensor)

    def _add(
        self,
        kind: EntryKind,
        op: str,
        summary: Summary,
        site: Site,
        tensor: Tensor | None = None,
        /,
        **fields: Any,
    ) -> int:
        recording = self._recording
        is_forward = kind not in (*_FROM_GRADIENTS, "update")
        step = recording.passes + (is_forward and not self._is_in_pass)
        index = recording.add(Draft(kind, step, op, summary, site, **fields))
        recording.activity[self._producer] += 1
        if kind != "data":
            self._by_value[_value(summary)] = index
        if summary.nonfinite and tensor is not None and recording.numerics.wants_hits:
            name = f"gradient of {op}" if kind == "gradient" else op
            recording.numerics.hit(index, name, summary.dtype, self.reader.array(tensor))
        return index

    def _remember(self, tensor: Tensor, index: int) -> None:
        self._known[tensor] = _Known(index, self.reader.last_write(tensor), self._recording.passes)

    def _result_summary(self, op: str, inputs: Sequence[int], output: Tensor) -> Summary:
        if op in _RESHAPES and len(inputs) == 1:
            source, (shape, dtype) = self._entries[inputs[0]], self.reader.layout(output)
            is_whole = math.prod(shape) == math.prod(source.summary.shape)
            if is_whole and dtype == source.summary.dtype and source.kind != "gradient":
                return replace(source.summary, shape=shape, two_sided="")
        return summarise(self.reader, output)

    def _entry_of(self, tensor: Tensor, site: Site) -> int:
        """The entry with the values that the tensor has now. It is made if there is none."""
        known, write = self._known.get(tensor), self.reader.last_write(tensor)
        # A backward pass adds to a gradient in place, and tells no one.
        if known and known.passes != self._recording.passes:
            known = None if self._entries[known.entry].kind in _FROM_GRADIENTS else known
        if known and known.write is write:
            return known.entry
        summary = summarise(self.reader, tensor, two_sided=True)
        node = self.reader.node(tensor)
        if known and _value(self._entries[known.entry].summary) == _value(summary):
            index = known.entry
        elif (
            node is not None and node.parameter is not None and (site.layer or not self._is_in_pass)
        ):
            index = self._add("parameter", "parameter", summary, site, tensor)
            self._holds_parameter(node, index)
        elif known and write and self._entries[known.entry].kind == "result":
            # It was written through a view.
            written = self._site(write, site.layer)
            index = self._add("result", "write", summary, written, tensor, inputs=(known.entry,))
        elif (index := self._by_value.get(_value(summary), -1)) < 0 or not summary.norm:
            index = self._add("input", "input", summary, site, tensor)
        self._remember(tensor, index)
        return index

    def _holds_parameter(self, node: GraphNode, index: int) -> None:
        self._outputs[node], self._parameters[index] = [index], node

    def _subject(self, port: events.Port, gradient: Tensor) -> int | None:
        """The entry of the tensor that a gradient belongs to."""
        node, output = port
        leaf = node.parameter and node.parameter()
        if node not in self._outputs and leaf is not None and self._is_dense(leaf):
            # Data that asks for a gradient, or a parameter that only a fused op has used.
            self._outputs[node] = [self._entry_of(leaf, self._site(self._backward_at))]
        outputs = self._outputs.get(node) or []
        shape = self.reader.layout(gradient)[0]
        fits = output < len(outputs) and self._entries[outputs[output]].summary.shape == shape
        return outputs[output] if fits else None

    def _add_gradient(self, subject: int, gradient: Tensor, op: str, hook: RawStack | None) -> None:
        is_leaf = self._entries[subject].kind != "result"
        scaled = summarise(self.reader, gradient, two_sided=is_leaf)
        summary, site = divided(scaled, self._scale), self._entries[subject].site
        before = self._gradients.get(subject)
        if op == "hook" and before is not None and self._entries[before].summary == summary:
            return
        # The engine reports the ops in a hook, and not the line that added it.
        if op == "hook" and not hook and (made := self._by_value.get(_value(scaled))) is not None:
            hook = self._entries[made].site.stack
        inputs = (before,) if op == "hook" and before is not None else ()
        site = self._site(hook, site.layer) if hook else site
        index = self._add("gradient", op, summary, site, gradient, subject=subject, inputs=inputs)
        self._gradients[subject] = index
        self._remember(gradient, index)

    def _as_applied(self, parameter: Tensor, gradient: Tensor) -> tuple[int, tuple[float, ...]]:
        """The entry of the gradient that an optimizer is given, and its `Entry.faint`."""
        known = self._known.get(parameter)
        index = self._gradients.get(known.entry) if known else None
        if index is None or not is_unchanged(self.reader, gradient, self._entries[index].summary):
            index = self._adjusted(summarise(self.reader, gradient, two_sided=True))
        summary = self._recording.just_summarised[id(gradient)] = self._entries[index].summary
        return index, faint_shares(self.reader, gradient, summary.norm or 0.0)

    def _adjusted(self, summary: Summary) -> int:
        """Add an entry for a gradient that was changed after its pass, at the op that did it."""
        index = self._by_value.get(_value(summary))
        if index is not None and self._entries[index].kind in _FROM_GRADIENTS:
            made, site = self._entries[index], self._entries[index].site
            if made.step == self._recording.passes:
                return self._add("adjusted gradient", made.op, summary, site)
        return self._add(
            "adjusted gradient", "accumulation", summary, self._site(self._backward_at)
        )

    def _updated(
        self,
        parameter: Tensor,
        before: int,
        op: str,
        stack: RawStack,
        gradient: int | None = None,
        faint: tuple[float, ...] = (),
    ) -> None:
        earlier = self._entries[before]
        # Several writes in one step are one update.
        if earlier.kind == "update" and earlier.step == self._recording.passes:
            assert earlier.subject is not None
            before = earlier.subject
        summary = summarise(self.reader, parameter, two_sided=True)
        site = self._site(stack, self._entries[before].site.layer)
        inputs = () if gradient is None else (gradient,)
        index = self._add(
            "update", op, summary, site, parameter, subject=before, inputs=inputs, faint=faint
        )
        self._remember(parameter, index)
        if (node := self.reader.node(parameter)) is not None:
            self._holds_parameter(node, index)

    def _parameter_names(self) -> Iterator[tuple[int, str]]:
        self.names.find(self._parameters.values())
        for index, node in self._parameters.items():
            if (name := self.names.of(node)) != node.label:
                yield index, name


def _parameters_inside(event: events.OpRan) -> Iterable[Tensor]:
    """The parameters that a compiled region used, which are not among its arguments."""
    nodes = event.nodes if event.op is COMPILED_REGION else ()
    leaves = dict.fromkeys(leaf for node in nodes[::-1] for leaf in node.next)
    tensors = (leaf.parameter() for leaf in leaves if leaf.parameter)
    return [tensor for tensor in tensors if tensor is not None]


def _value(summary: Summary) -> tuple[object, ...]:
    return summary.checksum, summary.shape, summary.projections
