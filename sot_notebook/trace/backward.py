"""What was seen of the backward passes in one run. `None` means not observed."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from sot_notebook.trace.location import Location
from sot_notebook.trace.producer import ProducerName

DEFAULT_DETAILED_PASSES = 20
"""For how many passes of a run gradients are measured in full, and not by norm alone."""

WarningKind: TypeAlias = Literal[
    "no-gradient", "zero-gradient", "not-updated", "not-cleared", "diverging", "vanishing",
    "loss-input", "broadcast", "mode", "ranks-differ",
]  # fmt: skip
"""The faults that raise nothing and make no NaN."""
WARNING_KINDS: tuple[WarningKind, ...] = get_args(WarningKind)
Kind: TypeAlias = Literal["raises", "nonfinite", "nograd", WarningKind]
TRAINING_FAULT = "training fault"
"""In `looked_for`, it stands for all kinds of warning."""


@dataclass(frozen=True, slots=True)
class Statistics:
    """A tensor in figures. The extremes, mean and norm are over its finite elements.

    Late in a long run only the norm of a finite gradient is taken, and the other three are `None`.
    """

    shape: tuple[int, ...]
    dtype: str
    nans: int
    infs: int
    minimum: float | None
    maximum: float | None
    mean: float | None
    norm: float | None


@dataclass(frozen=True, slots=True)
class SavedTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    state: Literal["intact", "stale", "freed"] = "intact"


@dataclass(frozen=True, slots=True)
class Node:
    """One GradNode."""

    id: int
    name: str
    """As the producer names it: `AddGradNode`, `AddBackward0`."""
    call: str
    """The forward call's unique name, such as `add1`; for a leaf, the parameter's name."""
    stack: tuple[Location, ...]
    """The forward stack, outermost first."""
    next: tuple[int, ...]
    """The nodes that it sends gradients to."""
    layer: str = ""
    saved: tuple[SavedTensor, ...] | None = None
    gradient: Statistics | None = None
    """The gradient that it received."""
    state: Literal["ran", "failed", "not reached", "not observed"] = "ran"


@dataclass(frozen=True, slots=True)
class ParameterGradient:
    name: str
    gradient: Statistics | None
    """`None` when the parameter got no gradient."""


@dataclass(frozen=True, slots=True)
class Pass:
    """One call of `backward()` or `grad()`."""

    number: int
    """Counted from 1 within the run."""
    location: Location | None
    nodes: tuple[Node, ...]
    parameters: tuple[ParameterGradient, ...] = ()


@dataclass(frozen=True, slots=True)
class Finding:
    """A verdict on one line of the user's source."""

    kind: Kind
    node: str
    """The GradNode's name."""
    message: str
    """One sentence that says what happened, naming the node."""
    origin: Location | None
    stack: tuple[Location, ...]
    """The forward stack, outermost first."""
    hint: str = ""
    write: Location | None = None
    """The in-place write that made a saved tensor stale."""
    freed: Location | None = None
    """The earlier backward call that freed the graph."""
    phase: str = ""
    """`forward`, `hook`, `derivative`, `PyLayer`, `accumulation`, `stale` or `freed`."""
    layer: str = ""
    reached: tuple[str, ...] = ()
    """The parameters that got the bad value, or no gradient."""
    pass_number: int | None = None
    node_id: int | None = None
    path: tuple[int, ...] = ()
    """The nodes of that pass which carried the bad value."""
    reached_summary: str = ""
    """`reached` in a few words, if it is long: "all 12 LoRA parameters of model"."""
    samples: tuple[int, ...] = ()
    """If it came from data, the indices of the samples behind it in the loader's dataset."""


@dataclass(frozen=True, slots=True)
class LayerTimeline:
    """The course of one layer's own parameters, taken together, to four digits."""

    name: str
    gradient_norm: tuple[float | None, ...] = ()
    """For each of the timeline's `layer_steps`. `None` where the pass did not reach the layer."""
    update_size: tuple[float | None, ...] = ()
    """For each of its `update_steps`: the norm of the change over the norm of the values."""


@dataclass(frozen=True, slots=True)
class Timeline:
    """The course of a run, with one entry for each backward pass. A long one is thinned.

    A figure that was not observed is `None`. A loss scaler's factor is taken out.
    """

    steps: tuple[int, ...] = ()
    """The numbers of the passes."""
    loss: tuple[float | None, ...] = ()
    """The value that `backward()` was called on, if that was one number."""
    gradient_norm: tuple[float | None, ...] = ()
    """The norm of the gradients that had accumulated in the parameters which the pass reached."""
    learning_rate: tuple[float | None, ...] = ()
    """The largest rate of the optimizer step that followed the pass."""
    layers: tuple[LayerTimeline, ...] = ()
    """In the order of the forward pass."""
    layer_steps: tuple[int, ...] = ()
    """The same as `steps`, but thinned further if there are many layers."""
    update_steps: tuple[int, ...] = ()
    """The passes after which the update was measured."""


@dataclass(frozen=True, slots=True)
class Checksums:
    """One rank's checksums at one step, of a sample of each parameter that `Replicas` names."""

    step: int
    """How many passes had been applied."""
    values: tuple[int | None, ...]


@dataclass(frozen=True, slots=True)
class Replicas:
    """One rank's parameters over time, to compare with those of the others."""

    names: tuple[str, ...]
    checksums: tuple[Checksums, ...]
    stack: tuple[Location, ...]
    """That of the optimizer's step."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """Everything that `%%backward_debug` or `backward_debug()` saw."""

    producer: ProducerName
    environment: str
    title: str = ""
    findings: tuple[Finding, ...] = ()
    """Root cause first."""
    passes: tuple[Pass, ...] = ()
    """Those that findings refer to, and the last one."""
    pass_count: int = 0
    notes: tuple[str, ...] = ()
    error: str | None = None
    timeline: Timeline | None = None
    looked_for: tuple[str, ...] = ()
    """What a run with no finding is free of, such as "NaN"."""
    has_gaps: bool = False
    """Whether part of the run could not be observed. The notes say which."""
    warnings: tuple[Finding, ...] = ()
    """Faults that raise nothing and make no NaN: one for each cause, root cause first."""
    step_count: int | None = None
    """How many steps the busiest optimizer took."""
    replicas: Replicas | None = None
    """Recorded only under a launcher."""
