"""The `broadcast` warning: a prediction `[N, 1]` meets a target `[N]` on the way to the loss.

The same holds for images: `[N, 1, H, W]` against `[N, H, W]`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Verdict, line_of
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.training.check import TrainingCheck
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import WeakIdentityMap

_MEETINGS = frozenset({"subtract", "add", "multiply", "divide"})
_TOTALS = frozenset({"mean", "sum", "norm", "where_positive"})


class _Meeting(NamedTuple):
    op: str
    stack: RawStack
    layer: str
    prediction: tuple[int, ...]
    target: tuple[int, ...]

    @property
    def table(self) -> tuple[int, ...]:
        """The shape that the two broadcast to."""
        row = min(self.prediction, self.target, key=len)
        return row[0], *row


class ColumnMeetsRow(TrainingCheck):
    """Warns if the table of all pairs is only added up.

    Code that wants the pairs does more with them: it masks them, takes a minimum or a softmax, or
    gives them to a layer.
    """

    kind = "broadcast"

    def start(self) -> None:
        self._carried: WeakIdentityMap[_Meeting] = WeakIdentityMap()
        """By node, the meeting that its result comes from."""
        self._found: dict[object, _Meeting] = {}
        self._is_looking = True

    def forget(self) -> None:
        self._is_looking = True

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return bool(self._carried) or self._differ_in_rank(op, inputs)

    def op_ran(self, event: events.OpRan) -> None:
        if event.nodes and (meeting := self._inherited(event) or self._meeting(event)):
            self._carried[event.nodes[0]] = meeting

    def backward_started(self, event: events.BackwardStarted) -> None:
        if self._carried and self._is_looking:
            for meeting in filter(None, map(self._carried.get, event.backward.roots)):
                self._is_looking = False
                self._found.setdefault(line_of(meeting.stack), meeting)

    def verdicts(self) -> Iterator[Verdict]:
        for meeting in self._found.values():
            op, stack, layer, prediction, target = meeting
            yield self.warning(
                f"A prediction of shape {list(prediction)} meets a target of shape {list(target)} "
                f"in {op}. They broadcast to {list(meeting.table)}, so the loss pairs each "
                "prediction with every target.",
                stack,
                "Give them one shape: squeeze(1) the one with the channel axis, or unsqueeze(1) "
                "the other."
                if meeting.table[2:]
                else "Give them one shape: squeeze(-1) the column, or unsqueeze(-1) the other.",
                node_name=op,
                layer=layer,
            )

    def _differ_in_rank(self, op: OpKind, inputs: Sequence[Tensor]) -> bool:
        if len(inputs) != 2 or not (op.name in _MEETINGS or _compares_elements(op)):
            return False
        column, row = sorted((self.reader.layout(it)[0] for it in inputs), key=len, reverse=True)
        # [N, 1, D] against [N, D] is how the distances between all pairs of points are written.
        return len(row) not in (0, 2) and row[0] > 1 and column == (row[0], 1, *row[1:])

    def _meeting(self, event: events.OpRan) -> _Meeting | None:
        tensors = event.tensors
        if not self._differ_in_rank(event.op, tensors):
            return None
        target, prediction = sorted(tensors, key=self.reader.is_trainable)
        node = self.reader.node(prediction)
        if self.reader.is_trainable(target) or node is None or node.parameter is not None:
            return None
        name = [
            event.op,
            *(op for op in self.reader.ops.enclosing(event.stack) if "loss" in op.roles),
        ]
        shapes = (self.reader.layout(it)[0] for it in (prediction, target))
        return _Meeting(name[-1].name, event.stack, event.layer, *shapes)

    def _inherited(self, event: events.OpRan) -> _Meeting | None:
        if not self._carried:
            return None
        op, nodes = event.op, [(it, self.reader.node(it)) for it in event.tensors]
        meeting = next(filter(None, (self._carried.get(node) for _, node in nodes)), None)
        # A kernel, as in exp(-d ** 2), is a deliberate comparison of all pairs.
        is_plain = op.name != "exp" and not op.roles.isdisjoint(("elementwise", "view"))
        if meeting is None or not (is_plain or op.name in _TOTALS or _compares_elements(op)):
            return None
        table = meeting.table
        is_masked = op.name in ("multiply", "where", "masked_fill") and any(
            node not in self._carried and self.reader.layout(it)[0] == table for it, node in nodes
        )
        is_inside_loss = any("loss" in it.roles for it in self.reader.ops.enclosing(event.stack))
        return None if is_masked and not is_inside_loss else meeting


def _compares_elements(op: OpKind) -> bool:
    return "loss" in op.roles and "class loss" not in op.roles and op.name != "cross_entropy"
