"""What `amp.debugging` measured: operator counts, checker hits and a comparison of two runs."""

from dataclasses import dataclass

from sot_notebook.trace.location import Location
from sot_notebook.trace.producer import ProducerName

DTYPE_TAGS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
"""How the checker spells each dtype in a `[PRECISION]` line."""


@dataclass(frozen=True, slots=True)
class OperatorCount:
    op: str
    float16: int
    bfloat16: int
    float32: int
    other: int


@dataclass(frozen=True, slots=True)
class Checked:
    """One tensor as the checker saw it: the content of a `[PRECISION]` line."""

    op: str
    tensor: str
    dtype: str
    numel: int
    nans: int
    infs: int
    zeros: int
    maximum: float
    minimum: float
    mean: float
    """These three are NaN when unknown: the tensor holds a NaN, or values were left out."""
    location: Location | None = None
    """The forward line, for a gradient too."""
    layer: str = ""
    device: str = "cpu"


def is_gradient(checked: Checked) -> bool:
    """Whether the tensor was made in a backward pass."""
    return checked.op.endswith("_grad") or "GradNode" in checked.op


@dataclass(frozen=True, slots=True)
class Compared:
    """The same op's output in the reference run and in the low-precision run."""

    reference: Checked | None
    low: Checked | None
    verdict: str = ""
    """Why the two differ; empty when they agree."""


@dataclass(frozen=True, slots=True)
class Numerics:
    """Everything that `amp.debugging` measured."""

    producer: ProducerName
    environment: str
    title: str = ""
    operators: tuple[OperatorCount, ...] = ()
    hits: tuple[Checked, ...] = ()
    comparison: tuple[Compared, ...] = ()
    parts_at: int | None = None
    """The index in `comparison` of the first op where the runs part."""
    notes: tuple[str, ...] = ()
