"""The running totals that are kept for one parameter and for one optimizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sot_notebook.diagnosis.events import Array, GraphNode, Layout, Tensor
from sot_notebook.support.frames import RawStack

ENOUGH_STEPS = 5
"""Before this many steps, "never" and "always" say too little to warn of."""


class Moment(NamedTuple):
    """When and where something was done."""

    order: int
    stack: RawStack


class Update(NamedTuple):
    """What one step did to a parameter, estimated from a sample of its elements."""

    squared_change: float
    squared_size: float


@dataclass(eq=False, slots=True)
class Movement:
    """What samples of a parameter's values have shown."""

    values: Array | None = None
    clock: tuple[object, int] = (None, 0)
    """What was counting when `values` were taken, and its count."""
    comparisons: int = 0
    has_changed: bool = False
    pushes: int = 0
    """How many of the sampled steps had a gradient for it and a rate above 0."""
    pushed: int = 0
    moved: int = 0
    """Over those steps: how many sampled elements had a gradient, and how many of them changed."""
    had_gradient: bool = False
    """Whether its `grad` held anything but zeros in a sampled step."""


@dataclass(eq=False)
class ParameterHistory:
    """It outlives its parameter only while an `OptimizerHistory` or a check refers to it."""

    tensor: Callable[[], Tensor | None]
    node: GraphNode
    layout: Layout = ((), "")
    made: Moment | None = None
    frozen: Moment | None = None
    is_trainable: bool = True
    """As it was at the first step of its optimizer."""
    optimizer: "OptimizerHistory | None" = None
    passes: int = 0
    """How many backward passes reached it."""
    zero_passes: int = 0
    is_routed: bool = False
    """Whether a pass reached it after a layer chose among alternatives, as experts' routers do."""
    last_pass: int = 0
    norm: float = 0.0
    """Of its gradient after that pass."""
    largest_norm: float = 0.0
    cleared_at: RawStack | None = None
    """Where its gradient was cleared since that pass, if that was seen."""
    steps_reached: int = 0
    """How many steps came after a pass that reached it."""
    steps_with_gradient: int = 0
    steps_cleared: int = 0
    """How many of `steps_reached` found its gradient gone."""
    last_cleared_at: RawStack | None = None
    rate: float | None = None
    largest_rate: float = 0.0
    steps_at_rate_zero: int = 0
    """How many of the latest steps, in a row."""
    movement: Movement = field(default_factory=Movement)

    @property
    def has_had_gradient(self) -> bool:
        return bool(self.passes or self.steps_with_gradient)

    @property
    def stands_still(self) -> bool:
        """Whether its values were compared over time, and never differed."""
        return self.movement.comparisons > 0 and not self.movement.has_changed


@dataclass(eq=False)
class OptimizerHistory:
    """A step counts only if a backward pass has run since the one before."""

    name: str
    made: Moment | None = None
    parameters: Sequence[ParameterHistory] = ()
    identities: Sequence[int] = ()
    steps: int = 0
    loop_steps: int = 0
    """How many steps it has taken since the latest training loop began."""
    last_pass: int = 0
    """The latest pass before its latest step."""
    stack: RawStack = field(default_factory=list)
    """That of its latest step."""
    had_gradients: Sequence[bool] = ()
    """For each parameter, whether it had a gradient in that step."""
    steady_rates: Sequence[object] | None = None
    """The rates of that step, if they were all floats above 0."""
    rate: float | None = None
    """The largest of its rates in that step."""
    is_warming_up: bool = False
    was_skipped: bool = False
    """Whether a loss scaler has kept it from a step."""

    @property
    def line(self) -> RawStack:
        """Where it was made, or failing that where it steps."""
        return self.made.stack if self.made else self.stack

    def came_before(self, moment: Moment | None) -> bool:
        """One that was made before the run came before everything in it."""
        return moment is not None and (self.made is None or self.made.order < moment.order)
