"""Operator statistics: how often each op ran, by the precision that it ran in."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sot_notebook.engine.amp.debugging import display
from sot_notebook.engine.core.nodes import GradNode
from sot_notebook.engine.core.observers import Observer, install, observing, uninstall
from sot_notebook.engine.core.tensor import Tensor
from sot_notebook.engine.ops.table import Op
from sot_notebook.trace.numerics import Numerics, OperatorCount

if TYPE_CHECKING:
    from sot_notebook.results import Measurements


class _Tally(Observer):
    def __init__(self) -> None:
        self.calls: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def op(
        self,
        op: Op,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        output: Tensor,
        node: GradNode | None,
    ) -> None:
        if op.name == "full" and output.ndim == 0:
            return  # A number on its way to being an operand.
        leading = next((tensor for tensor in inputs if tensor.dtype.is_floating), output)
        self.calls[op.name][leading.dtype.name] += 1

    def finish(self) -> Numerics:
        rows = []
        for op, calls in sorted(self.calls.items()):
            half, brain, single = calls["float16"], calls["bfloat16"], calls["float32"]
            other = calls.total() - half - brain - single
            rows.append(OperatorCount(op, half, brain, single, other))
        return display.record("operator statistics", operators=tuple(rows))


_switched_on = _Tally()


def enable_operator_stats_collection() -> None:
    """Start counting forward ops, from zero."""
    uninstall(_switched_on)
    _switched_on.calls.clear()
    install(_switched_on)


def disable_operator_stats_collection() -> None:
    """Stop counting and show the table."""
    uninstall(_switched_on)
    run = _switched_on.finish()
    _switched_on.calls.clear()
    display.show(display.handle(run))


@contextmanager
def collect_operator_stats() -> Iterator["Measurements"]:
    """Count the forward ops in a `with` block, and show the table if it ends without an error."""
    measurements, tally = display.handle(), _Tally()
    try:
        with observing(tally):
            yield measurements
    finally:
        measurements._fill(tally.finish())
    display.show(measurements)
