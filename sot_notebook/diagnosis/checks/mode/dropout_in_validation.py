"""Finds a validation whose score was computed with dropout on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, line_of, place
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.training.check import TrainingCheck
from sot_notebook.support.frames import RawStack, stack_key
from sot_notebook.support.weak import WeakIdentityMap

_COMPARISONS = frozenset({"eq", "equal", "ne", "not_equal", "subtract", "accuracy"})
_SAMPLING = 3
"""So many draws for one input are Monte Carlo dropout. Two may be a loss and a metric."""
_MOST_KEPT = 64


@dataclass(eq=False, slots=True)
class _Call:
    """A call of a model, with gradients off, in which dropout dropped something."""

    stack: RawStack
    dropout: RawStack
    layer: str
    cell: int
    inputs: Counter[tuple[str, float]] = field(default_factory=Counter)
    """How often the dropout in each layer was given a tensor of each norm."""
    is_scored: bool = False
    is_deliberate: bool = False


class DropoutInValidation(TrainingCheck):
    """Follows what dropout gave, with gradients off, until it is scored or is trained on."""

    kind = "mode"

    def start(self) -> None:
        self._calls: dict[object, _Call] = {}
        self._noisy: WeakIdentityMap[_Call] = WeakIdentityMap()
        self._switched_on: WeakIdentityMap[bool] = WeakIdentityMap()
        """The dropouts that were switched on after an `eval()`, as Monte Carlo dropout is."""
        self._has_seen_eval = False
        self._cell = 0
        """Counts the watched cells, since a layer's path may be another model's in the next."""

    def forget(self) -> None:
        self._cell += 1
        self._calls = dict([*self._calls.items()][-_MOST_KEPT // 2 :])

    def mode_changed(self, event: events.ModeChanged) -> None:
        self._has_seen_eval |= not event.is_training
        is_switched_back = self._has_seen_eval and event.is_training
        if is_switched_back and self.reader.depends_on_mode(event.layer) == "dropout":
            self._switched_on[event.layer] = True
            for call in self._calls.values():
                call.is_deliberate |= call.cell == self._cell

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return self._noisy.has_any(inputs)

    def op_ran(self, event: events.OpRan) -> None:
        is_off = event.no_grad_at is not None
        if not (self._noisy or (is_off and "dropout" in event.op.name)):
            return
        sources = [*map(self._noisy.get, event.tensors)]
        call = next(filter(None, sources), None)
        if call is None:
            call = self._drawn(event) if is_off and "dropout" in event.op.name else None
        elif event.nodes:  # A teacher's target, a pseudo-label, or a generator's sample.
            for source in filter(None, sources):
                source.is_deliberate = True
            return
        elif None in sources and self._is_scoring(event):
            call.is_scored = True
        for output in event.outputs if call else ():
            self._noisy[output] = call  # type: ignore[assignment]

    def graph_cut(self, event: events.GraphCut) -> None:
        if event.result is not None and (call := self._noisy.get(event.tensor)):
            self._noisy[event.result] = call

    def verdicts(self) -> Iterator[Verdict]:
        scored = (it for it in self._calls.values() if it.is_scored and not it.is_deliberate)
        by_dropout = {(it.cell, it.layer or line_of(it.dropout)): it for it in [*scored][::-1]}
        for call in by_dropout.values():
            inside = [op.name for op in self.reader.ops.enclosing(call.dropout)]
            is_layer = "forward" in inside
            yield self.warning(
                f"This call runs with gradients off and its result is scored, but the dropout "
                f"{f'in {call.layer}' if is_layer else f'at {place(call.dropout)}'} is still on. "
                "The score is noisy, and worse than the model's own.",
                call.stack,
                "Call eval() before validation, and train() after it."
                if is_layer
                else "Pass it training=self.training, and call eval() before validation.",
                layer=call.layer,
            )

    def _is_scoring(self, event: events.OpRan) -> bool:
        if "loss" in event.op.roles:
            return True
        is_in_model = event.layer and not event.layer.endswith("Loss")
        return event.op.name in _COMPARISONS and not is_in_model

    def _drawn(self, event: events.OpRan) -> _Call | None:
        if not (event.tensors and event.outputs):
            return None
        stack, given = self.reader.outside_layers(event.stack), event.tensors[0]
        norm = self.reader.norm(given)
        if norm == self.reader.norm(event.outputs[0]):
            return None
        before, after = (
            np.count_nonzero(self.reader.array(it)) for it in (given, event.outputs[0])
        )
        key = stack_key(stack)
        if after >= before or (key not in self._calls and len(self._calls) >= _MOST_KEPT):
            return None
        call = self._calls.setdefault(key, _Call(stack, event.stack, event.layer, self._cell))
        call.is_deliberate |= bool(self._switched_on)
        seen = event.layer, norm
        if seen in call.inputs or len(call.inputs) < _MOST_KEPT:
            call.inputs[seen] += 1
            call.is_deliberate |= call.inputs[seen] >= _SAMPLING
        return call

    def optimizer_stepped(self, event: events.OptimizerStepped) -> None:
        for call in self._calls.values():
            call.inputs.clear()
