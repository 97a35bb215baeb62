"""Says that a compiled region hid its ops, but only where a verdict is the worse for it."""

from collections.abc import Callable, Iterable

from sot_notebook.diagnosis import GradNode, findings
from sot_notebook.diagnosis.events import Tensor
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.producers.autograd.nodes import REGION, Node
from sot_notebook.producers.autograd.reader import Reader
from sot_notebook.support.frames import RawStack


class Unseen:
    def __init__(self, reader: Reader, note: Callable[[str], None]) -> None:
        self._reader = reader
        self._note = note

    def blamed(self, record: PassRecord) -> None:
        """A pass has ended, and its verdicts are settled."""
        stacks = [o.stack for o in record.culprits() if o.op == REGION or _compiled(o.node)]
        if record.failure is not None and _compiled(record.failure.node):
            stacks.append(record.failure.node.stack)
        for stack in stacks:
            self._tell(stack, "a verdict stops at that call")

    def stepped(self, parameters: Iterable[Tensor], region: RawStack | None) -> None:
        """An optimizer is using its gradients. `region` is the latest compiled call, if any."""
        if region and any(p.grad is None and self._reader.node(p) for p in parameters):
            self._tell(
                region, "whether it cut off the parameters that got no gradient was not observed"
            )

    def _tell(self, stack: RawStack, consequence: str) -> None:
        self._note(
            f"The compiled region called at {findings.place(stack)} hides its ops, so "
            f"{consequence}. To see inside it, run the cell after {self._reader.uncompiled}."
        )


def _compiled(node: GradNode | None) -> bool:
    return isinstance(node, Node) and node.compiled
