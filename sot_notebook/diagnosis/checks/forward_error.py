"""The `raises` verdict for a forward call that refused its inputs' shapes, dtypes or indices."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.check import Check, Verdict, line_of
from sot_notebook.diagnosis.events import GraphNode, Tensor
from sot_notebook.diagnosis.ops import OpKind
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.diagnosis.tensor_reader import TensorReader
from sot_notebook.support.frames import RawStack
from sot_notebook.support.weak import WeakIdentityMap
from sot_notebook.support.words import listed
from sot_notebook.trace.stacks import resolve

_MOST_INPUTS = 4


class _Source(NamedTuple):
    """Where a tensor was made."""

    layer: str
    stack: RawStack
    shaping_layer: str = ""


class ForwardError(Check):
    """Adds what a traceback lacks: the layer that raised, and the layers that made its inputs."""

    def __init__(self, reader: TensorReader, names: ParameterNames) -> None:
        super().__init__(reader, names)
        self._made_at: WeakIdentityMap[_Source] = WeakIdentityMap()
        """For the tensors that have no node to say where they were made."""
        self._passes = 0
        self._in_backward: str | None = None
        """The error that the last pass failed with, which is a verdict on its node."""
        self._found: list[Verdict] = []

    def needs_op(self, op: OpKind, inputs: Sequence[Tensor], output: Tensor) -> bool:
        return False

    def op_ran(self, event: events.OpRan) -> None:
        for output in () if event.nodes else event.outputs:
            if not any(output is given for given in event.inputs.values()):
                self._made_at[output] = _Source(event.layer, event.stack)

    def tensor_created(self, event: events.TensorCreated) -> None:
        self._made_at[event.tensor] = _Source("", event.stack)

    def tensor_copied(self, event: events.TensorCopied) -> None:
        self._made_at[event.copy] = self._source(event.original)

    def pass_measured(self, event: events.PassMeasured) -> None:
        self._passes = event.number

    def backward_finished(self, event: events.BackwardFinished) -> None:
        self._in_backward = event.backward.failure and event.backward.failure.error

    def call_raised(self, event: events.CallRaised) -> None:
        if event.refused or event.lacks_graph or event.error == self._in_backward:
            return
        self.names.find(filter(None, map(self.reader.node, event.inputs)))
        given = [self._describe(tensor, event.layer) for tensor in event.inputs[:_MOST_INPUTS]]
        given += [f"{more:,} more"] if (more := len(event.inputs) - len(given)) else []
        subject = (
            f"In {event.layer}, {event.op.name}" if event.layer else f"A call of {event.op.name}"
        )
        message = f"{subject} raised {event.error}."
        message += f" It was given {listed(given)}." if given else ""
        self._found.append(
            Verdict(
                "raises",
                message,
                resolve(event.stack),
                phase="forward",
                node_name=event.op.name,
                layer=event.layer,
                passes_before=self._passes,
            )
        )

    def verdicts(self) -> Iterator[Verdict]:
        return iter(self._found)

    def forget(self) -> None:
        self._found.clear()

    def _describe(self, tensor: Tensor, inside: str) -> str:
        """A tensor's type and its source, as in "float32[4, 16] from Net.encoder"."""
        shape, dtype = self.reader.layout(tensor)
        kind, node = f"{dtype}{list(shape)}", self.reader.node(tensor)
        if node is not None and node.parameter is not None:
            return f"{name} ({kind})" if (name := self.names.known(node)) else kind
        layer, stack, shaping = self._source(tensor)
        if layer == inside or layer.isidentifier() or not layer:  # A bare class name says little.
            return f"{kind} from {line}" if (line := line_of(stack)) else kind
        shaped = f" (shaped by {shaping})" if shaping not in ("", layer) else ""
        return f"{kind} from {layer}{shaped}"

    def _source(self, tensor: Tensor) -> _Source:
        if (node := self.reader.node(tensor)) is not None and node.stack:
            return _Source(node.layer, node.stack, _last_to_set_shape(node).layer)
        return self._made_at.get(tensor) or _Source("", [])


def _last_to_set_shape(node: GraphNode) -> GraphNode:
    """An activation only passes a shape on, so the layer to change is the one before it."""
    while "elementwise" in node.op.roles and len(node.next) == 1 and node.next[0].stack:
        if not node.op.roles.isdisjoint(("additive", "scaling", "view")):  # It may broadcast.
            break
        node = node.next[0]
    return node
