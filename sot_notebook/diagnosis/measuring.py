"""Takes the loss and each parameter's gradient norm after a pass, in one read from the device."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sot_notebook.diagnosis import events
from sot_notebook.diagnosis.events import Figures, GraphNode, Tensor
from sot_notebook.diagnosis.figures import IN_RANGE, measure


class Measures(NamedTuple):
    """What one read gave, without a loss scaler's factor."""

    loss: float | None
    gradient_norms: dict[GraphNode, float]
    is_scaled: bool
    others: Sequence[float]

    @property
    def is_finite(self) -> bool:
        figures = self.loss or 0.0, *self.gradient_norms.values(), *self.others
        return all(map(math.isfinite, figures))


class Measurer:
    """Measures the passes of one run."""

    def __init__(self, reader: events.TensorReader) -> None:
        self._reader = reader
        self._scale: Tensor | float | None = None

    def loss_scaled(self, event: events.LossScaled) -> None:
        self._scale = event.scale

    def pass_ended(self) -> None:
        self._scale = None

    def measure(
        self,
        roots: Sequence[Tensor],
        parameters: Mapping[GraphNode, Figures | None],
        others: Sequence[Tensor] = (),
        accumulated: bool = True,
    ) -> Measures:
        """Where the pass has `accumulated` nothing in a `grad`, the node's figures stand for it.

        `others` are more scalars to read while the device waits.
        """
        reader, scale = self._reader, 1.0 if self._scale is None else self._scale
        is_scalar = len(roots) == 1 and math.prod(reader.layout(roots[0])[0]) == 1
        gradients = self._gradients(parameters) if accumulated else {}
        scales = [] if isinstance(scale, int | float) else [scale]
        scalars = [*others, *roots[:is_scalar], *scales]
        read = iter(reader.read_together(scalars, [*gradients.values()]))
        values = [next(read) for _ in others]
        loss = next(read) if is_scalar else None
        factor = (next(read) if scales else scale) or 1.0
        norms = {node: _norm(figures) for node, figures in parameters.items() if figures}
        for (node, gradient), norm in zip(gradients.items(), read, strict=True):
            norms[node] = norm if norm < IN_RANGE[1] else self._exact_norm(gradient)
        unscaled = {node: norms[node] / factor for node in parameters if node in norms}
        return Measures(loss and loss / factor, unscaled, self._scale is not None, values)

    def _gradients(self, nodes: Iterable[GraphNode]) -> dict[GraphNode, Tensor]:
        found = {}
        for node in nodes:
            parameter = node.parameter() if node.parameter else None
            if parameter is not None and (gradient := self._reader.gradient(parameter)) is not None:
                found[node] = gradient
        return found

    def _exact_norm(self, gradient: Tensor) -> float:
        """The squares of finite elements may have overflowed."""
        return _norm(measure(self._reader.array(gradient), self._reader.layout(gradient)))


def _norm(figures: Figures) -> float:
    return math.nan if figures.nans else math.inf if figures.infs else figures.norm or 0.0
