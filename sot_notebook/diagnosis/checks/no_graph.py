"""The `raises` verdict for a backward pass from a loss that needs no gradient."""

import enum
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check, Verdict
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.trace.stacks import resolve


class _Cause(enum.Enum):
    """Why a value has no graph, with the advice for it. Of two causes, the later one is given."""

    UNKNOWN = (
        "nothing that it was computed from has requires_grad set",
        "Look for parameters that are frozen, and for a loss that was built from numbers.",
    )
    FROZEN = (
        "the parameters behind it are frozen, one of them here",
        "Leave requires_grad on for the parameters that should learn.",
    )
    NO_DERIVATIVE = (
        "this op has no derivative",
        "Compute the loss from the model's scores, or use a smooth form of this step.",
    )
    CUT = "its value was taken out of the graph here", "Compute the loss from the tensor itself."
    NO_GRAD = (
        "gradients were switched off here",
        "Run the forward pass of a training step with gradients on.",
    )
    CHECKPOINT = (
        "no input of this reentrant checkpoint needs one, so the parameters inside it get none",
        "Pass use_reentrant=False to the checkpoint.",
    )


_PRIORITY = {cause: rank for rank, cause in enumerate(_Cause)}


class _Reason(NamedTuple):
    """A cause, and the line to change."""

    cause: _Cause
    stack: RawStack


class LossWithoutGraph(Check):
    """Names the line at which the loss lost its graph, or never got one."""

    def __init__(self, reader: TensorReader, names: ParameterNames) -> None:
        super().__init__(reader, names)
        self._reasons: WeakIdentityMap[_Reason] = WeakIdentityMap()
        self._passes = 0
        self._found: list[Verdict] = []

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return False

    def op_ran(self, event: events.OpRan) -> None:
        if event.nodes or "shape only" in event.op.roles:
            return
        if "checkpoint" in event.op.roles and event.no_grad_at is None:
            reason: _Reason | None = _Reason(_Cause.CHECKPOINT, event.stack)
        elif not any(map(self.reader.is_trainable, event.tensors)):
            reason = self._strongest(event.tensors)
        elif event.no_grad_at is None:
            reason = _Reason(_Cause.NO_DERIVATIVE, event.stack)
        else:
            reason = _Reason(_Cause.NO_GRAD, event.no_grad_at)
        if reason is not None:
            for output in event.outputs:
                self._reasons[output] = reason

    def graph_cut(self, event: events.GraphCut) -> None:
        if event.result is None:
            return
        if self.reader.is_trainable(event.tensor):
            self._reasons[event.result] = _Reason(_Cause.CUT, event.stack)
        elif reason := self._reasons.get(event.tensor):
            self._reasons[event.result] = reason

    def tensor_copied(self, event: events.TensorCopied) -> None:
        if reason := self._reasons.get(event.original):
            self._reasons[event.copy] = reason

    def tensor_frozen(self, event: events.TensorFrozen) -> None:
        self._reasons[event.tensor] = _Reason(_Cause.FROZEN, event.stack)

    def pass_measured(self, event: events.PassMeasured) -> None:
        self._passes = event.number

    def call_raised(self, event: events.CallRaised) -> None:
        if not event.lacks_graph:
            return
        cause, stack = self._strongest(event.inputs) or (_Cause.UNKNOWN, [])
        why, hint = cause.value
        if cause is _Cause.NO_GRAD and not stack:
            why = "gradients were off, and where they were switched off was not observed"
        self._found.append(
            Verdict(
                "raises",
                f"{event.op.name}() raised because the loss needs no gradient: {why}.",
                resolve(stack or event.stack),
                hint=hint,
                phase="forward",
                node_name=event.op.name,
                passes_before=self._passes,
            )
        )

    def verdicts(self) -> Iterator[Verdict]:
        return iter(self._found)

    def forget(self) -> None:
        self._found.clear()

    def _strongest(self, tensors: Sequence[Tensor]) -> _Reason | None:
        reasons = filter(None, map(self._reasons.get, reversed(tensors)))
        return max(reasons, key=lambda reason: _PRIORITY[reason.cause], default=None)
