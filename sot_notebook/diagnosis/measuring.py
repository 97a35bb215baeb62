"""Takes the loss and each parameter's gradient norm after a pass, in one read from the device."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.events import Figures, GraphNode, Tensor
from sot_notebook.diagnosis.figures import IN_RANGE, measure
from sot_notebook.diagnosis.tensor_reader import TensorReader


class Measures(NamedTuple):
    """What one read gave, without a loss scaler's factor."""

    loss: float | None
    gradient_norms: dict[GraphNode, float]
    is_scaled: bool
    others: Sequence[float]
    scale: float

    @property
    def is_finite(self) -> bool:
        figures = self.loss or 0.0, *self.gradient_norms.values(), *self.others
        return all(map(math.isfinite, figures))


class Measurer:
    """Measures the passes of one run."""

    def __init__(self, reader: TensorReader) -> None:
        self._reader = reader
        self._scale: Tensor | float | None = None

    def loss_scaled(self, event: events.LossScaled) -> None:
        self._scale = event.scale

    def pass_ended(self) -> None:
        self._scale = None

    def measure(
        self,
        loss: Tensor | None,
        parameters: Iterable[GraphNode],
        others: Sequence[Tensor] = (),
    ) -> Measures:
        """Read the parameters' `grad`. `others` are more scalars to read while the device waits."""
        reader, scale = self._reader, self._scale
        gradients = {}
        for node in parameters:
            parameter = node.parameter() if node.parameter else None
            if parameter is not None and (gradient := reader.gradient(parameter)) is not None:
                gradients[node] = gradient
        scalars = [*others] if loss is None else [*others, loss]
        is_on_device = not (scale is None or isinstance(scale, int | float))
        scalars += [scale] * is_on_device
        read = reader.read_together(scalars, [*gradients.values()])
        value = None if loss is None else read[len(others)]
        norms = {node: read[position] for position, node in enumerate(gradients, len(scalars))}
        if not sum(norms.values()) < IN_RANGE[1]:
            norms = {node: self._exact(norm, gradients[node]) for node, norm in norms.items()}
        factor = (read[len(scalars) - 1] if is_on_device else scale) or 1.0
        if factor != 1.0:
            value, norms = value and value / factor, {it: norms[it] / factor for it in norms}
        return Measures(value, norms, scale is not None, read[: len(others)], factor)

    def measure_observed(
        self,
        roots: Sequence[Tensor],
        reached: Mapping[GraphNode, Figures | None],
        accumulated: bool,
    ) -> Measures:
        """Measure a pass that was observed in full.

        Where it has `accumulated` nothing in a `grad`, the node's figures stand for that.
        """
        is_scalar = len(roots) == 1 and math.prod(self._reader.layout(roots[0])[0]) == 1
        loss = roots[0] if is_scalar else None
        found = self.measure(loss, reached if accumulated else ())
        seen = {node: _norm(it) / found.scale for node, it in reached.items() if it}
        norms = seen | found.gradient_norms
        return found._replace(gradient_norms={it: norms[it] for it in reached if it in norms})

    def _exact(self, norm: float, gradient: Tensor) -> float:
        """The squares of finite elements may have overflowed."""
        if norm < IN_RANGE[1]:
            return norm
        return _norm(measure(self._reader.array(gradient), self._reader.layout(gradient)))


def _norm(figures: Figures) -> float:
    return math.nan if figures.nans else math.inf if figures.infs else figures.norm or 0.0
