"""Turns verdicts and the passes that they refer to into the plain records of a report."""

from collections.abc import Sequence
from functools import cache
from typing import Literal

from sot_notebook.diagnosis.check import Verdict
from sot_notebook.diagnosis.events import GraphNode, PassRecord, reachable
from sot_notebook.diagnosis.parameter_names import ParameterNames
from sot_notebook.support.frames import RawStack, stack_key
from sot_notebook.trace import backward as records
from sot_notebook.trace.location import Location
from sot_notebook.trace.stacks import resolve, user_line

_COPIED = "kind message stack hint write freed phase layer reached reached_summary samples"


class ReportBuilder:
    """Makes `findings` and `passes`. Nodes are numbered from the roots, the same in every run."""

    def __init__(
        self,
        verdicts: Sequence[Verdict],
        last_pass: PassRecord | None,
        names: ParameterNames,
        held: Sequence[GraphNode] = (),
    ) -> None:
        """The parameters that optimizers have `held` are listed in every pass."""
        self._names = names
        self._ids = cache(_number_nodes)
        self._stacks: dict[object, tuple[Location, ...]] = {}
        missing = {node for verdict in verdicts for node in verdict.without_gradient}
        self._without_gradient = [*sorted(missing, key=names.of), *held]
        kept = filter(None, {last_pass, *(verdict.backward for verdict in verdicts)})
        found = [*map(self._finding, verdicts)]
        self.findings = tuple(it for it in found if it.kind not in records.WARNING_KINDS)
        self.warnings = tuple(it for it in found if it.kind in records.WARNING_KINDS)
        self.passes = tuple(map(self._pass, sorted(kept, key=lambda record: record.number)))

    def _finding(self, verdict: Verdict) -> records.Finding:
        ids = self._ids(verdict.backward)
        return records.Finding(
            **{name: getattr(verdict, name) for name in _COPIED.split()},
            node=verdict.node_name,
            origin=user_line(verdict.stack),
            pass_number=verdict.backward.number if verdict.backward else verdict.pass_number,
            node_id=ids.get(verdict.node),
            path=tuple(ids[node] for node in dict.fromkeys(verdict.path) if node in ids),
        )

    def _pass(self, record: PassRecord) -> records.Pass:
        nodes = reachable(record.roots)
        # Gradients arrive last layer first, so this is the order of the forward pass.
        order = [*reversed(record.gradients), *reversed(nodes), *self._without_gradient]
        unseen = {node for node, figures in record.gradients.items() if figures is None}
        parameters = tuple(
            records.ParameterGradient(self._names.of(node), _statistics(record, node))
            for node in dict.fromkeys(order)
            if node.parameter is not None and node not in unseen and record.was_observed
        )
        # No node runs before all those that send it a gradient.
        after_failure = reachable(record.failure.node.next if record.failure else ())
        unreached = set(nodes if record.was_observed else after_failure)
        described = tuple(self._node(record, node, node in unreached) for node in nodes)
        return records.Pass(
            record.number, user_line(self._resolve(record.stack)), described, parameters
        )

    def _node(self, record: PassRecord, node: GraphNode, is_known: bool) -> records.Node:
        """`is_known`: whether the node did not run, if the record does not say that it did."""
        ids = self._ids(record)
        failed = record.failure is not None and record.failure.node is node
        otherwise: Literal["not reached", "not observed"]
        otherwise = "not reached" if is_known else "not observed"
        return records.Node(
            id=ids[node],
            name=node.name,
            call=self._names.of(node),
            stack=self._resolve(node.stack),
            next=tuple(ids[following] for following in dict.fromkeys(node.next)),
            layer=node.layer,
            saved=_saved(record, node),
            gradient=_statistics(record, node),
            state="failed" if failed else "ran" if node in record.gradients else otherwise,
        )

    def _resolve(self, stack: RawStack) -> tuple[Location, ...]:
        key = stack_key(stack)
        if key not in self._stacks:
            self._stacks[key] = resolve(stack)
        return self._stacks[key]


def _number_nodes(record: PassRecord | None) -> dict[GraphNode | None, int]:
    return {node: n for n, node in enumerate(reachable(record.roots if record else ()))}


def _statistics(record: PassRecord, node: GraphNode) -> records.Statistics | None:
    if (figures := record.gradients.get(node)) is None:
        return None
    low, high, mean = figures.min_max_mean or (None, None, None)
    counts = figures.nans, figures.infs
    return records.Statistics(*figures.layout, *counts, low, high, mean, figures.norm)


def _saved(record: PassRecord, node: GraphNode) -> tuple[records.SavedTensor, ...] | None:
    if node.saved is None:
        return None
    failure = record.failure if record.failure and record.failure.node is node else None
    if failure and failure.phase == "freed":
        return tuple(records.SavedTensor(name, *layout, "freed") for name, layout in node.saved)
    stale = failure and failure.stale_name
    return tuple(
        records.SavedTensor(name, *layout, "stale" if name == stale else "intact")
        for name, layout in node.saved
    )
