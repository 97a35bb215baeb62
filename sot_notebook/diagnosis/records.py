"""Turns kept passes into trace records. Stacks are resolved here, and nowhere sooner."""

from sot_notebook.diagnosis.events import GradNode, reachable
from sot_notebook.diagnosis.passes import PassRecord
from sot_notebook.diagnosis.statistics import from_norm
from sot_notebook.diagnosis.trails import stack_key
from sot_notebook.support.frames import RawStack
from sot_notebook.trace.backward import Node, ParameterGradient, Pass, SavedTensor, Statistics
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import resolve, user_line


class Recorder:
    """Numbers the nodes of each pass from its roots, so that the same run gives the same trace."""

    def __init__(self) -> None:
        self._ids: dict[PassRecord, dict[GradNode, int]] = {}
        self._stacks: dict[object, tuple[Location, ...]] = {}

    def node_id(self, record: PassRecord, node: GradNode | None) -> int | None:
        return None if node is None else self._numbered(record).get(node)

    @staticmethod
    def call_name(node: GradNode) -> str:
        return node.label if node.leaf is not None else f"{node.op}{node.number or ''}"

    def describe(self, record: PassRecord) -> Pass:
        ids = self._numbered(record)
        # Gradients arrive last layer first, so this is the order of the forward pass.
        order = dict.fromkeys([*reversed(record.gradients), *reversed(ids)])
        unseen = {node for node, figures in record.gradients.items() if figures is None}
        fed = [node for node in order if node.leaf is not None and node not in unseen]
        starved = {leaf for trail in record.cuts.values() for leaf in trail.leaves if not leaf.fed}
        parameters = [
            ParameterGradient(leaf.label, _gradient(record, leaf))
            for leaf in [*fed, *sorted(starved, key=lambda leaf: leaf.label)]
        ]
        nodes = tuple(self._node(record, node) for node in ids)
        return Pass(record.number, user_line(self._resolve(record.stack)), nodes, tuple(parameters))

    def _numbered(self, record: PassRecord) -> dict[GradNode, int]:
        if record not in self._ids:
            self._ids[record] = {node: n for n, node in enumerate(reachable(record.roots))}
        return self._ids[record]

    def _node(self, record: PassRecord, node: GradNode) -> Node:
        ids = self._ids[record]
        failed = record.failure is not None and record.failure.node is node
        return Node(
            id=ids[node],
            name=node.name,
            call=self.call_name(node),
            stack=self._resolve(node.stack),
            next=tuple(ids[following] for following in dict.fromkeys(node.next)),
            layer=node.layer,
            saved=_saved(record, node),
            gradient=_gradient(record, node),
            state="failed" if failed else "ran" if node in record.gradients else "not reached",
        )

    def _resolve(self, stack: RawStack) -> tuple[Location, ...]:
        key = stack_key(stack)
        if key not in self._stacks:
            self._stacks[key] = resolve(stack)
        return self._stacks[key]


def _gradient(record: PassRecord, node: GradNode) -> Statistics | None:
    figures = record.gradients.get(node)
    return from_norm(*figures) if isinstance(figures, tuple) else figures


def _saved(record: PassRecord, node: GradNode) -> tuple[SavedTensor, ...] | None:
    if node.saved is None:
        return None
    failure = record.failure if record.failure and record.failure.node is node else None
    if failure and failure.phase == "freed":
        return tuple(SavedTensor(name, *layout, "freed") for name, layout in node.saved)
    return tuple(
        SavedTensor(name, *layout, "stale" if failure and name == failure.stale else "intact")
        for name, layout in node.saved
    )
